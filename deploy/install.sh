#!/usr/bin/env bash
# Installs leafwatch on Debian or Ubuntu, from a checkout or from an unpacked bundle. It never changes or deletes what
# the stations and the center have in /etc and /var/lib.
set -euo pipefail
shopt -s nullglob
umask 022

# Each release is a complete virtual environment, and CURRENT is a symbolic link to one of them.
CURRENT=/opt/leafwatch RELEASES=/opt/leafwatch-releases
UNIT=/etc/systemd/system/leafwatch@.service TUNING=/etc/sysctl.d/60-leafwatch-gige.conf
CENTER_UNIT=leafwatch-center.service CENTER_SETTINGS=/etc/leafwatch-center/center.yaml
PYTHON=${PYTHON:-python3.14}
script_directory=$(dirname "$(realpath "$0")")

exit_with_usage() {
  cat >&2 << END
usage: $0 install [STATION]   install or upgrade; with a name, also write a settings file for it
       $0 center              likewise, with the control center
       $0 rollback            revert to the previous release
       $0 remove              stop the stations and remove the program, keeping settings and data
END
  exit 2
}

fail() {
  echo "error: $*" >&2
  exit 1
}

has_systemd() { [ -d /run/systemd/system ]; }

list_running_stations() {
  ! has_systemd ||
    systemctl list-units --plain --no-legend --state=active,activating 'leafwatch@*' "$CENTER_UNIT" | cut -d' ' -f1
}

replace_symlink() {
  ln -sfn "$2" "$1.new"
  mv -T "$1.new" "$1"
}

find_bundle() {
  "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2> /dev/null ||
    fail "$PYTHON was not found, or is older than Python 3.14; set PYTHON= to another interpreter"
  local version target
  PYTHON=$("$PYTHON" -c 'import os, sys; print(os.path.realpath(sys.executable))')
  version=$("$PYTHON" -c 'import sys; print(*sys.version_info[:2], sep=".")')
  bundle=$script_directory
  if [ ! -d "$script_directory/wheels" ]; then
    "$PYTHON" -c 'import ensurepip' 2> /dev/null || { apt-get update && apt-get install -y "python$version-venv"; }
    work_directory=$(mktemp -d)
    trap 'rm -rf "$work_directory"' EXIT
    tar -C "$work_directory" -xf \
      "$(PYTHON=$PYTHON "$script_directory/bundle.sh" --python "$version" ${with_center:+--center} --out "$work_directory")"
    bundle=$(echo "$work_directory"/leafwatch-*/)
  fi
  (cd "$bundle" && sha256sum --check --quiet SHA256SUMS) || fail "the bundle does not match SHA256SUMS; copy it again"
  target="$(uname -m) $version"
  [ "$(< "$bundle/TARGET")" = "$target" ] || fail "this bundle is for $(< "$bundle/TARGET"), and this device has $target"
  [ -z "$with_center" ] || [ -e "$bundle/systemd/$CENTER_UNIT" ] || fail "the center needs a bundle made with --center"
}

build_release() {
  local wheel=("$bundle"/wheels/leafwatch-*.whl) pip=("$bundle"/wheels/pip-*.whl) version
  version=$(basename "${wheel[0]}" | cut -d- -f2)
  release=$RELEASES/$version-$(sha256sum < "$bundle/SHA256SUMS" | cut -c1-8)
  [ ! -e "$release/whole" ] || return 0
  rm -rf "$release"
  "$PYTHON" -m venv --without-pip "$release"
  "$release/bin/python" "${pip[0]}/pip" --isolated install --quiet --no-index --no-deps "$bundle"/wheels/*.whl
  cp -r "$bundle"/{systemd/*.service,install.sh,docs} "$release"
  # Test the imports as the station's user, who may lack permission to run that Python.
  (cd / && runuser -u leafwatch -- "$release/bin/python" -c 'import leafwatch.station.station, leafwatch.capture.genicam.source') ||
    fail "the new release failed its import test as user leafwatch; the installed release is unchanged"
  sync -f "$release"
  touch "$release/whole"
}

# Succeeds if the release in $1 can read the stations' outboxes, and includes the center if that is installed.
can_read_stored_data() {
  local outbox
  if [ -e "/etc/systemd/system/$CENTER_UNIT" ] && [ ! -e "$1/$CENTER_UNIT" ]; then
    echo "release $1 has no control center" >&2
    return 1
  fi
  for outbox in /var/lib/leafwatch/*/outbox.sqlite; do
    (cd / && runuser -u leafwatch -- "$1/bin/python" - "$outbox") << 'END' || return 1
import sqlite3, sys
try:
    from leafwatch.storage.database import FORMAT
except ImportError:
    from leafwatch.report.outbox import FORMAT
try:
    stored_format = sqlite3.connect(sys.argv[1]).execute("PRAGMA user_version").fetchone()[0]
except sqlite3.DatabaseError:
    stored_format = 0
if stored_format > FORMAT:
    sys.exit(f"{sys.argv[1]} has format {stored_format}, but that release reads formats up to {FORMAT}")
END
  done
}

# Fails if one of the stations that were running does not restart.
activate_release() {
  replace_symlink "$CURRENT" "$1"
  install -m 644 "$1/leafwatch@.service" "$UNIT"
  [ -z "$with_center" ] || install -m 644 "$1/$CENTER_UNIT" /etc/systemd/system/
  sync -f "$RELEASES" "$UNIT"
  ! has_systemd || systemctl daemon-reload
  [ ${#stations[@]} -eq 0 ] || systemctl restart "${stations[@]}"
}

install_release() {
  local station=${1:-} previous_release old_release
  [[ $station =~ ^([[:alnum:]][[:alnum:]_.-]*)?$ ]] ||
    fail "station name '$station' must start with a letter or digit, and contain only letters, digits, _ . and -"
  find_bundle
  getent passwd leafwatch > /dev/null ||
    useradd --system --user-group --no-create-home --home-dir /var/lib/leafwatch --shell /usr/sbin/nologin leafwatch
  mkdir -p "$RELEASES"
  # Setgid: files created in it inherit its group, so the stations can read them.
  [ -d /etc/leafwatch ] || install -d -m 2750 -g leafwatch /etc/leafwatch
  build_release
  can_read_stored_data "$release" || fail "this release cannot read the stations' data"

  if [ -d "$CURRENT" ] && [ ! -L "$CURRENT" ]; then
    [ ! -e "$UNIT" ] || cp "$UNIT" "$CURRENT"
    mv -T "$CURRENT" "$RELEASES/by-hand"
    replace_symlink "$CURRENT" "$RELEASES/by-hand"
  fi
  previous_release=$(readlink "$CURRENT" || true)
  if [ "$previous_release" != "$release" ] && ! activate_release "$release"; then
    if [ -n "$previous_release" ] && can_read_stored_data "$previous_release"; then
      activate_release "$previous_release" || true
      fail "a station did not start, so the previous release was restored; see: journalctl -u 'leafwatch*'"
    fi
    fail "a station did not start; see: journalctl -u 'leafwatch*'"
  fi
  [ -z "$previous_release" ] || [ "$previous_release" = "$release" ] ||
    replace_symlink "$RELEASES/previous" "$previous_release"
  for old_release in "$RELEASES"/*; do
    [ -L "$old_release" ] || [ "$old_release" = "$release" ] || [ "$old_release" = "$(readlink "$RELEASES/previous")" ] ||
      rm -rf "$old_release"
  done

  ln -sfn "$CURRENT/bin/leafwatch" /usr/local/bin/leafwatch
  if [ ! -e "$TUNING" ]; then
    install -D -m 644 "$bundle/gige/$(basename "$TUNING")" "$TUNING"
    sysctl --quiet --load "$TUNING" 2> /dev/null || echo "the network tuning takes effect at the next boot"
  fi
  "$CURRENT/bin/leafwatch" schema > /etc/leafwatch/settings.schema.json
  echo "$(basename "$release") is installed"
  if [ -n "$station" ] && [ ! -e "/etc/leafwatch/$station.yaml" ]; then
    sed "s/robot-1/$station/; s|\.\./docs/||" "$bundle/calibration/camera.yaml" |
      install -m 640 -g leafwatch /dev/stdin "/etc/leafwatch/$station.yaml"
    echo "next: edit /etc/leafwatch/$station.yaml, test it with \`leafwatch check --config\`, and then run:"
    echo "  systemctl enable --now leafwatch@$station"
  fi
}

install_center() {
  with_center=yes
  getent passwd leafwatch-center > /dev/null ||
    useradd --system --user-group --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin leafwatch-center
  install_release
  [ -e "/etc/systemd/system/$CENTER_UNIT" ] || activate_release "$release"
  if [ ! -e "$CENTER_SETTINGS" ]; then
    install -d -m 2750 -g leafwatch-center "$(dirname "$CENTER_SETTINGS")"
    install -m 640 -g leafwatch-center "$bundle/calibration/center.yaml" "$CENTER_SETTINGS"
    echo "next: edit $CENTER_SETTINGS, and then run: systemctl enable --now leafwatch-center"
  fi
}

roll_back() {
  local previous current
  previous=$(readlink "$RELEASES/previous") || fail "there is no previous release to roll back to"
  current=$(readlink "$CURRENT")
  can_read_stored_data "$previous" || fail "the previous release cannot read the stored data; nothing was changed"
  replace_symlink "$RELEASES/previous" "$current"
  activate_release "$previous" || fail "a station did not start; see: journalctl -u 'leafwatch*'"
  echo "$(basename "$previous") is installed"
}

remove_installation() {
  [ ${#stations[@]} -eq 0 ] || systemctl stop "${stations[@]}"
  rm -f /etc/systemd/system/*.wants/leafwatch@*.service "$UNIT" "$TUNING" /usr/local/bin/leafwatch
  rm -f /etc/systemd/system/{*.wants/,}"$CENTER_UNIT"
  rm -rf "$CURRENT" "$RELEASES"
  ! has_systemd || systemctl daemon-reload
  echo "removed; the users, /etc/leafwatch* and /var/lib/leafwatch* are kept"
}

case "${1:-}:$#" in
  install:[12]) action=install_release ;;
  center:1) action=install_center ;;
  rollback:1) action=roll_back ;;
  remove:1) action=remove_installation ;;
  *) exit_with_usage ;;
esac
[ "$(id -u)" -eq 0 ] || fail "run this as root"
exec 9> /run/leafwatch-install.lock
flock --nonblock 9 || fail "another installer is running"
with_center=
[ ! -e "/etc/systemd/system/$CENTER_UNIT" ] || with_center=yes
mapfile -t stations < <(list_running_stations)
"$action" "${@:2}"
