# yaml-language-server: $schema=../docs/settings.schema.json
# A free-running MER-125-30GC under a dimmed ring light.
site: farm
station: robot-1
source:
  kind: genicam
  profile: mer-125-30gc
  # producer: /usr/lib/GxGVTL.cti   # if GENICAM_GENTL64_PATH does not include it
  # serial: AB1234567               # if several cameras are connected
light:
  driver: serial
  port: /dev/ttyUSB0
  profile: white-ring
mqtt:
  host: 127.0.0.1
state_dir: /var/lib/leafwatch/robot-1
calibration_dir: .
