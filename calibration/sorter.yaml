# yaml-language-server: $schema=../docs/settings.schema.json
# A sorting line whose PLC announces each head in a register.
site: farm
station: line-1
source:
  kind: genicam
  profile: mer-125-30gc
  trigger: software                 # or hardware, with the light barrier wired to Line0
  # producer: /usr/lib/GxGVTL.cti   # if GENICAM_GENTL64_PATH does not include it
light:
  driver: strobe
  profile: white-ring-strobe
mm_per_px: 0.3                      # at the heads' height
line:
  modbus:
    host: 127.0.0.1                 # make this the device's own address on the PLC's network
    port: 5020
  deadline_ms: 500                  # less than a head takes from the camera to the gate
  # shadow: true                    # while the PLC is to ignore the results
  grades:
    - name: class I
      least_diameter_mm: 180
    - name: class II
      allow: [yellow, broken, tipburn]
      most_affected_share: 0.05
      least_diameter_mm: 140
  unsure_grade: recheck
  recipes:
    1:
      # baseline: lollo-harvest
      grades:
        - name: any size
mqtt:
  host: 127.0.0.1
state_dir: state                    # as a service: /var/lib/leafwatch/line-1
calibration_dir: .
