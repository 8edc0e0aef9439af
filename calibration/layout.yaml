# Two racks on either side of an aisle that runs along the x axis of the robot's map.
racks:
  - name: 1
    origin_m: [2.0, 0.5]    # the middle of slot 1
    pitch_m: 0.2
    count: 25
    rows: 2
    levels: 4
    cultivar: butterhead
  - name: 2
    origin_m: [2.0, -0.5]
    pitch_m: 0.2
    count: 25
    rows: 2
    row_pitch_m: -0.2       # the second row lies to the right of the first
    levels: 4
    cultivar: butterhead
zones:
  - name: red trial
    rack: 2
    levels: [3, 4]
    cultivar: lollo rosso
    # baseline: lollo-week-3
# trays:                    # if the plants stand in trays that move
#   - {first_marker: 0, last_marker: 199, marker_mm: 40, origin_m: [0.12, 0.0], pitch_m: 0.2, count: 5, rows: 2}
