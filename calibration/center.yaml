# The control center. docs/center.md has every key.
mqtt: {host: 127.0.0.1, port: 1883}
state_dir: /var/lib/leafwatch-center

# For the broker that deploy/mosquitto/setup.sh configures:
# mqtt: {host: broker.farm.example, ca_file: ca.crt, username: center, password_file: center.password}

# To reach it from phones, add a login with `leafwatch center user NAME --config FILE`, and then:
# web: {host: 0.0.0.0, cert_file: center.crt, key_file: center.key}

# database: postgresql://center@127.0.0.1/leafwatch
# webhook: https://chat.farm.example/hooks/abc123
