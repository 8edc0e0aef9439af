# Daheng MER-125-30GC: GigE, 1292x964, global shutter, colour. From the maker's documents; never run on the camera.
# Its pixel format and ranges are read from the camera, and a feature that it lacks is skipped with a warning.
model: MER-125-30GC
frame_rate: 30
features:
  OffsetX: 0
  OffsetY: 0
  Width: 1292
  Height: 964
  GevSCPSPacketSize: 1500     # more needs jumbo frames on every hop
  GevHeartbeatTimeout: 3000   # ms until the camera accepts a connection from a restarted station
