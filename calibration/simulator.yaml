# yaml-language-server: $schema=../docs/settings.schema.json
# Simulated heads on a belt, for testing a broker or a subscriber without a camera.
site: farm
station: simulator
source: {kind: simulator, layout: belt}
mqtt: {host: 127.0.0.1, port: 1883}
state_dir: state
