"""Builds the GenTL test producer in photocam.c, and controls its camera through memory-mapped registers."""

import subprocess
from pathlib import Path

import numpy as np
from harvesters.util.pfnc import dict_by_names as pfnc_codes

# The RGB channel index of each pixel in a 2x2 cell, row by row.
BAYER_PATTERNS = {"RG": (0, 1, 1, 2), "GR": (1, 0, 2, 1), "GB": (1, 2, 0, 1), "BG": (2, 1, 1, 0)}
PIXEL_FORMATS = {
    f"Bayer{pattern}{bit_depth}": (bit_depth, channels)
    for bit_depth in (8, 10, 12, 16)
    for pattern, channels in BAYER_PATTERNS.items()
}

# The first entry of each enumeration is its power-on value.
ENUM_FEATURES = {
    "PixelFormat": {name: pfnc_codes[name] for name in PIXEL_FORMATS},
    **{
        feature: {entry: code for code, entry in enumerate(entries.split())}
        for feature, entries in {
            "AcquisitionMode": "Continuous",
            "TriggerMode": "Off On",
            "TriggerSource": "Line2 Software Line0",
            "TriggerActivation": "FallingEdge RisingEdge",
            "ExposureAuto": "Continuous Off",
            "GainAuto": "Continuous Off",
            "BalanceWhiteAuto": "Continuous Off",
            "BalanceRatioSelector": "Red Green Blue",
            "LineSelector": "Line0 Line1",
            "LineMode": "Input Output",
            "LineSource": "Off Strobe",
        }.items()
    },
}
FLOAT_FEATURE_RANGES = {
    "ExposureTime": (20, 1e6),
    "Gain": (0, 24),
    "AcquisitionFrameRate": (0.1, 200),
    "BalanceRatio": (0.5, 8),  # last, because `BALANCE_REGISTERS` must follow it
}
INTEGER_FEATURES = ["Width", "Height", "OffsetX", "OffsetY", "PayloadSize", "GevSCPSPacketSize", "GevHeartbeatTimeout"]
COMMAND_FEATURES = ["AcquisitionStart", "AcquisitionStop", "TriggerSoftware"]
FEATURES = [*ENUM_FEATURES, *INTEGER_FEATURES, *COMMAND_FEATURES, *FLOAT_FEATURE_RANGES]

# The registers below are not GenICam features.
BALANCE_REGISTERS = ["BalanceGreen", "BalanceBlue"]  # BalanceRatio at selector values 1 and 2
CONTROL_REGISTERS = [
    "Unplugged",  # 1: register access fails and no device is listed
    "DeliverIncomplete",  # 1: buffers are delivered incomplete
    "RowPadding",  # in bytes
    "Pulses",  # each increment is one hardware trigger
    "FramesPerSourceImage",  # frames before the next source image
    "CameraCount",
    "SourceImageWidth",  # of the source images, which may be wider than the sensor
    "Pan",  # the sensor's horizontal offset in the source image, in pixels
    "Optics",  # 1: simulate the illumination, exposure, gain and white balance
]
# With `Optics` set, a source image is the scene under white light at 5 ms, and these define the actual illumination.
LIGHT_REGISTERS = [
    "Dimmer",
    "Flash",
    "FlashUs",
    "RingRed",
    "RingBlue",
    "AmbientRed",
    "AmbientGreen",
    "AmbientBlue",
    "Gamma",
]
STATUS_REGISTERS = ["Exposures", "OpenedCamera"]
REGISTERS = [*FEATURES, *BALANCE_REGISTERS, *CONTROL_REGISTERS, *LIGHT_REGISTERS, *STATUS_REGISTERS]
FLOAT_REGISTERS = {*FLOAT_FEATURE_RANGES, *BALANCE_REGISTERS, *LIGHT_REGISTERS}

INITIAL_VALUES = {
    "PixelFormat": "BayerRG8",
    "AcquisitionFrameRate": 30,
    "ExposureTime": 5000,
    "BalanceRatio": 1,
    "BalanceGreen": 1,
    "BalanceBlue": 1,
    "FramesPerSourceImage": 1,
    "CameraCount": 1,
    "FlashUs": 1e6,
    "RingRed": 1,
    "RingBlue": 1,
    "Gamma": 2.2,
}


def build_producer(output_directory):
    """Compile photocam.c, and return the path of the .cti file."""
    (output_directory / "registers.h").write_text(_generate_header())
    source_path = Path(__file__).with_suffix(".c")
    producer_path = output_directory / "photocam.cti"
    flags = ["-O2", "-Wall", "-shared", "-fPIC", f"-I{output_directory}"]
    subprocess.run(["cc", *flags, "-o", producer_path, source_path, "-lm"], check=True)
    return producer_path


def _generate_header():
    enum_entries = [
        f"{feature}_{entry} = {code}" for feature, codes in ENUM_FEATURES.items() for entry, code in codes.items()
    ]
    format_rows = [
        f"{{{pfnc_codes[name]}, {bit_depth}, {{{', '.join(map(str, channels))}}}}}"
        for name, (bit_depth, channels) in PIXEL_FORMATS.items()
    ]
    return (
        f"enum {{ {', '.join(REGISTERS)} }};\n"
        f"enum {{ {', '.join(enum_entries)} }};\n"
        "static const struct { uint32_t code, bit_depth; int channels[4]; } PIXEL_FORMATS[] = "
        f"{{ {', '.join(format_rows)} }};\n"
    )


def _generate_feature_xml(name):
    value = f"<pValue>{name}Register</pValue>"
    location = f"<Address>{4 * REGISTERS.index(name)}</Address>"
    if name == "BalanceRatio":
        location += '<pIndex Offset="4">BalanceRatioSelectorRegister</pIndex>'
    location += "<Length>4</Length><AccessMode>RW</AccessMode><pPort>Device</pPort><Cachable>NoCache</Cachable>"
    byte_order = "<Endianess>LittleEndian</Endianess>"
    if name in FLOAT_FEATURE_RANGES:
        minimum, maximum = FLOAT_FEATURE_RANGES[name]
        register = f'<FloatReg Name="{name}Register">{location}{byte_order}</FloatReg>'
        return f'<Float Name="{name}">{value}<Min>{minimum}</Min><Max>{maximum}</Max></Float>{register}'
    register = f'<IntReg Name="{name}Register">{location}<Sign>Unsigned</Sign>{byte_order}</IntReg>'
    if name in ENUM_FEATURES:
        entries = "".join(
            f'<EnumEntry Name="{entry}"><Value>{code}</Value></EnumEntry>'
            for entry, code in ENUM_FEATURES[name].items()
        )
        return f'<Enumeration Name="{name}">{entries}{value}</Enumeration>{register}'
    if name in COMMAND_FEATURES:
        return f'<Command Name="{name}">{value}<CommandValue>1</CommandValue></Command>{register}'
    return f'<Integer Name="{name}">{value}</Integer>{register}'


def _generate_camera_xml():
    versions = {"SchemaMajor": 1, "SchemaMinor": 1, "SchemaSubMinor": 0, "Major": 1, "Minor": 0, "SubMinor": 0}
    version_attributes = " ".join(f'{name}Version="{number}"' for name, number in versions.items())
    guid = "1eaf0000-0000-4000-8000-000000000001"
    feature_references = "".join(f"<pFeature>{name}</pFeature>" for name in FEATURES)
    feature_definitions = "".join(map(_generate_feature_xml, FEATURES))
    return (
        '<?xml version="1.0"?><RegisterDescription xmlns="http://www.genicam.org/GenApi/Version_1_1" '
        'ModelName="photocam" VendorName="leafwatch" StandardNameSpace="None" '
        f'ProductGuid="{guid}" VersionGuid="{guid}" {version_attributes}>'
        f'<Category Name="Root">{feature_references}</Category>{feature_definitions}'
        '<Port Name="Device"/></RegisterDescription>'
    )


class PhotoCam:
    """`camera["Gain"]` reads a register and `camera["Unplugged"] = 1` writes one, also during acquisition.

    The producer finds `directory` through the PHOTOCAM_DIR environment variable, so it may run in another process.
    """

    def __init__(self, producer, directory, images, width=None):
        """`width` is the sensor's width in pixels, by default that of `images`."""
        self.producer = producer
        self.directory = directory
        directory.mkdir()
        np.stack(images).tofile(directory / "images.rgb")
        (directory / "camera.xml").write_text(_generate_camera_xml())
        self._registers = np.memmap(directory / "registers", np.uint32, "w+", shape=len(REGISTERS))
        image_height, image_width = images[0].shape[:2]
        self["Height"] = image_height
        self["Width"] = width or image_width
        self["SourceImageWidth"] = image_width
        for name, value in INITIAL_VALUES.items():
            self[name] = value

    def _get_typed_view(self, name):
        return self._registers.view(np.float32) if name in FLOAT_REGISTERS else self._registers

    def __getitem__(self, name):
        value = self._get_typed_view(name)[REGISTERS.index(name)].item()
        if name in ENUM_FEATURES:
            return next(entry for entry, code in ENUM_FEATURES[name].items() if code == value)
        return value

    def __setitem__(self, name, value):
        if name in ENUM_FEATURES:
            value = ENUM_FEATURES[name][value]
        self._get_typed_view(name)[REGISTERS.index(name)] = value
