#!/usr/bin/env bash
# Packs leafwatch, its libraries and the installer for a device without a network. Requires Python with venv.
set -euo pipefail

checkout=$(dirname "$(dirname "$(realpath "$0")")")
arch=$(uname -m) python=$(< "$checkout/.python-version") out=. extra=
while [ $# -gt 0 ]; do
  case $1 in
    --arch) arch=${2:?} ;;
    --python) python=${2:?} ;;
    --out) out=${2:?} ;;
    --center) extra=center; shift; continue ;;
    *) echo "usage: $0 [--arch x86_64|arm64] [--python VERSION] [--center] [--out DIR]" >&2; exit 2 ;;
  esac
  shift 2
done
case $arch in
  x86_64 | amd64) arch=x86_64 ;;
  aarch64 | arm64) arch=aarch64 ;;
  *) echo "error: leafwatch runs on x86_64 and arm64, not on $arch" >&2; exit 2 ;;
esac

version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$checkout/pyproject.toml")
name=leafwatch-$version-$arch-python$python${extra:+-$extra}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/$name
mkdir -p "$bundle" "$work/source" "$out"

# Build from a copy and with a fixed date, so that the wheel is reproducible.
(cd "$checkout" && cp -r pyproject.toml README.md LICENSE edge train center models calibration "$work/source")
"${PYTHON:-python$python}" -m venv "$work/tools"
pip=("$work/tools/bin/pip" --quiet --disable-pip-version-check)
SOURCE_DATE_EPOCH=1767225600 "${pip[@]}" wheel --no-deps --wheel-dir "$work" "$work/source"
platforms=("--platform=manylinux2014_$arch")
for glibc in {17..36}; do platforms+=("--platform=manylinux_2_${glibc}_$arch"); done
"${pip[@]}" download --dest "$bundle/wheels" --only-binary :all: --python-version "$python" "${platforms[@]}" \
  --constraint "$checkout/deploy/versions.txt" "$(echo "$work"/leafwatch-*.whl)${extra:+[$extra]}" pip

cp -r "$checkout"/deploy/{install.sh,gige,mosquitto} "$checkout"/{systemd,calibration,docs} "$bundle"
rm -rf "$bundle"/calibration/__*
[ -n "$extra" ] || rm "$bundle/systemd/leafwatch-center.service"
echo "$arch $python" > "$bundle/TARGET"
(cd "$bundle" && find . -type f -print0 | sort -z | xargs -0 sha256sum > "$work/sums" && mv "$work/sums" SHA256SUMS)
tar --create --file "$out/$name.tar" --directory "$work" --owner=0 --group=0 "$name"
echo "$out/$name.tar"
