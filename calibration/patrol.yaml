# yaml-language-server: $schema=../docs/settings.schema.json
# A robot that inspects the racks of layout.yaml as it drives, and publishes its position in VDA 5050.
site: farm
station: robot-1
source:
  kind: genicam
  profile: mer-125-30gc
  # producer: /usr/lib/GxGVTL.cti   # if GENICAM_GENTL64_PATH does not include it
light:
  driver: strobe
  profile: white-ring-strobe
mm_per_px: 0.5                      # at the plants' height
patrol:
  layout: layout.yaml
  position:
    topic:
      - uagv/v2/maker/serial/visualization
      - robot/lift                  # {"level": 2, "side": "left"}, retained
    # mqtt: {host: 192.168.1.10}    # if the robot has a broker of its own
  camera:
    ahead_m: 0.2
    reach_m: 0.6
    side: left
    forward_in_picture: right
alerts:
  share: 0.1
  overdue_h: 36
mqtt:
  host: 127.0.0.1
state_dir: state                    # as a service: /var/lib/leafwatch/robot-1
calibration_dir: .
