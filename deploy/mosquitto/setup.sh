#!/usr/bin/env bash
# Configures Debian's Mosquitto for leafwatch. Run it again to add stations: existing files are preserved.
set -euo pipefail

if [ $# -lt 1 ] || [[ $1 == -* ]]; then
  echo "usage: $0 HOST [STATION...]    HOST is the name or address that the stations connect to" >&2
  exit 2
fi
host=$1
shift
for name in "$host" "$@"; do
  [[ $name =~ ^[[:alnum:]_][[:alnum:]_.-]*$ ]] || { echo "error: '$name': use letters, digits, _ . and -" >&2; exit 2; }
done
command -v mosquitto_passwd > /dev/null ||
  { echo "error: mosquitto_passwd was not found; run: apt-get install mosquitto" >&2; exit 1; }

script_directory=$(dirname "$(realpath "$0")")
install -d -m 750 -g mosquitto /etc/mosquitto/leafwatch
cd /etc/mosquitto/leafwatch
umask 077
create_certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc -days 7300 "$@" 2> /dev/null
}

[ -e ca.crt ] || create_certificate -subj "/CN=leafwatch authority" -keyout ca.key -out ca.crt -addext keyUsage=critical,keyCertSign
if [[ $host =~ ^[0-9.]+$ ]]; then kind=IP check=-checkip; else kind=DNS check=-checkhost; fi
if [ ! -e broker.crt ]; then
  create_certificate -subj "/CN=leafwatch broker" -keyout broker.key -out broker.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=$kind:$host,DNS:localhost"
elif [[ $(openssl x509 -in broker.crt -noout $check "$host") == *NOT* ]]; then
  echo "error: $PWD/broker.crt is not valid for host $host; delete it to generate a new one" >&2
  exit 1
fi

touch passwords
for user in center "$@"; do
  if ! cut -d: -f1 passwords | grep -qxF "$user"; then
    openssl rand -hex 24 > "$user.password"
    # Pass the password in a file, since other users can read a command's arguments.
    echo "$user:$(< "$user.password")" > new-user
    mosquitto_passwd -U new-user
    cat new-user >> passwords
    rm new-user
    echo "the password of $user is in $PWD/$user.password; move it to that device"
  fi
done

[ -e acl ] || cp "$script_directory/leafwatch.acl" acl
chown mosquitto:mosquitto broker.key passwords acl
chmod 644 ca.crt broker.crt
if [ -e ../conf.d/leafwatch.conf ]; then
  systemctl reload-or-restart mosquitto
else
  install -m 644 "$script_directory/leafwatch.conf" ../conf.d/
  systemctl restart mosquitto
fi
echo "each station needs a copy of $PWD/ca.crt"
