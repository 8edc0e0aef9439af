import struct
import time
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL.Image import Transpose

from leafwatch import InputError
from leafwatch.image_io import list_images, read_photo
from support.scenes import save_image

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.Image", "ignore:::PIL.TiffImagePlugin")

PALETTE = np.random.default_rng(0).integers(0, 256, (6, 3), np.uint8)
IMAGE = PALETTE[np.random.default_rng(1).integers(0, 6, (40, 60))]
SUFFIXES = [".jpg", ".png", ".tif", ".bmp"]
# How a camera stores the pixels for each EXIF orientation.
TRANSPOSE_BY_ORIENTATION = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_90,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_270,
}


@pytest.mark.parametrize(
    ("file_name", "mode"),
    [
        ("a.png", "RGB"),
        ("a.BMP", "RGB"),
        ("サラダ菜 é.TIFF", "RGB"),
        ("a.png", "RGBA"),
        ("a.tif", "RGBA"),
        ("a.tif", "CMYK"),
        ("a.png", "P"),
        ("a.bmp", "P"),
        ("a.tif", "P"),
    ],
)
def test_lossless_formats_and_modes_decode_to_the_same_rgb(tmp_path, file_name, mode):
    pil_image = PIL.Image.fromarray(IMAGE)
    converted = pil_image.quantize() if mode == "P" else pil_image.convert(mode)
    converted.save(tmp_path / file_name)
    assert np.array_equal(read_photo(tmp_path / file_name), IMAGE)


def test_cmyk_jpeg_is_neither_inverted_nor_read_as_rgba(tmp_path):
    PIL.Image.fromarray(IMAGE).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    assert np.abs(read_photo(tmp_path / "a.jpg").astype(int) - IMAGE).max() <= 3


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("is_grayscale", [False, True])
def test_16_bit_samples_are_scaled_not_clipped(tmp_path, suffix, is_grayscale):
    expected = IMAGE[..., [0, 0, 0]] if is_grayscale else IMAGE
    stored_samples = expected[..., 0] if is_grayscale else expected[..., ::-1]
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), stored_samples.astype(np.uint16) * 257)
    assert np.array_equal(read_photo(path), expected)


@pytest.mark.parametrize("file_name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("orientation", TRANSPOSE_BY_ORIENTATION)
def test_exif_orientation_is_applied(tmp_path, file_name, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 100, "subsampling": 0} if file_name == "a.jpg" else {}
    stored = PIL.Image.fromarray(IMAGE).transpose(TRANSPOSE_BY_ORIENTATION[orientation])
    stored.save(tmp_path / file_name, exif=exif, **options)
    assert np.abs(read_photo(tmp_path / file_name).astype(int) - IMAGE).max() <= 4


@given(suffix=st.sampled_from(SUFFIXES), kept_fraction=st.floats(0, 0.95))
def test_truncated_file_raises_input_error(tmp_path_factory, suffix, kept_fraction):
    path = save_image(IMAGE, tmp_path_factory.mktemp("truncated") / f"a{suffix}")
    content = path.read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(InputError, match=r"empty|truncated"):
        read_photo(path)


@given(suffix=st.sampled_from(SUFFIXES), offset=st.integers(0, 200), byte=st.integers(0, 255))
def test_corrupt_header_decodes_or_raises_input_error(tmp_path_factory, suffix, offset, byte):
    path = save_image(IMAGE, tmp_path_factory.mktemp("corrupt") / f"a{suffix}")
    content = bytearray(path.read_bytes())
    content[offset] = byte
    path.write_bytes(content)
    try:
        image = read_photo(path)
    except InputError:
        return
    assert image.dtype == np.uint8
    assert image.shape[2] == 3


@pytest.mark.parametrize("side_px", [10_001, 60_000])
def test_oversized_image_is_rejected_without_decoding(tmp_path, side_px):
    path = save_image(IMAGE, tmp_path / "oversized.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side_px, side_px)  # width and height in the IHDR chunk
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    start_s = time.monotonic()
    with pytest.raises(InputError, match="100 megapixels"):
        read_photo(path)
    assert time.monotonic() - start_s < 1


def test_images_are_listed_in_natural_order_without_hidden_or_other_files(tmp_path):
    for name in ["10.jpg", "2.JPG", "day/1.png", "._2.JPG", ".cache/3.jpg", "notes.txt", "Thumbs.db", "phone.HEIC"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    listed_names = [str(path.relative_to(tmp_path)) for path in list_images(tmp_path)]
    assert listed_names == ["2.JPG", "10.jpg", "day/1.png", "phone.HEIC"]
