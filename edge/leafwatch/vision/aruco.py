"""The ArUco dictionaries that tray markers and scale markers may use, by their name in the settings."""

import cv2

ARUCO_DICTIONARIES = {
    "4x4": cv2.aruco.DICT_4X4_1000,
    "5x5": cv2.aruco.DICT_5X5_1000,
    "6x6": cv2.aruco.DICT_6X6_1000,
}
