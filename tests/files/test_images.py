"""One picture, saved in the ways that people save pictures, reads the same."""

import struct
import zlib

import h5py
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import scipy.io
import tifffile

from jaxinv.readers.headers import FileError
from jaxinv.readers.sources import read_image

RGB = np.random.default_rng(0).integers(0, 256, (13, 18, 3), np.uint8)
GREY = RGB[..., 0].copy()


def matlab73(path, **variables):
    """As MATLAB writes it: a text header, and the axes in reverse."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in variables.items():
            file[name] = np.atleast_2d(array).T
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def png16(path, samples, shape=None):
    def chunk(kind, data):
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    rows, columns = shape or samples.shape[:2]
    colour_type = [0, 4, 2, 6][np.atleast_3d(samples).shape[2] - 1]
    lines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", columns, rows, 16, colour_type, 0, 0, 0))
        + chunk(b"IDAT", zlib.compress(lines))
        + chunk(b"IEND", b"")
    )


def pillow(mode=None, **options):
    return lambda path, a: PIL.Image.fromarray(a).convert(mode).save(path, **options)


def tiff(change=lambda a: a, **options):
    def write(path, a):
        colour = {"photometric": "rgb"} if a.shape[-1] == 3 else {}
        tifffile.imwrite(path, change(a), **colour | options)

    return write


def wide(a):
    return a.astype(np.uint16) * 257


def with_thumbnail(path, a):
    with tifffile.TiffWriter(path) as file:
        file.write(a, metadata=None)
        file.write(a[::2, ::2], subfiletype=1, metadata=None)


def hdf5(path, a):
    with h5py.File(path, "w") as file:
        file["entry/image"], file["entry/exposure"], file["title"] = a, 0.1, "text"


def palette(path, a):
    colours, indices = np.unique(np.atleast_3d(a).reshape(13 * 18, -1), axis=0, return_inverse=True)
    picture = PIL.Image.fromarray(indices.reshape(13, 18).astype(np.uint8))
    picture.putpalette(np.broadcast_to(colours, (len(colours), 3)).tobytes())
    picture.save(path)


FORMS = {
    "8.png": pillow(),
    "upper case.PNG": pillow(),
    "rgb.png": pillow("RGB"),
    "opaque.png": pillow("RGBA"),
    "16.png": lambda path, a: png16(path, wide(a)),
    "palette.png": palette,
    "palette.tif": palette,
    "palette.gif": palette,
    "8.bmp": pillow(),
    "8.tif": tiff(),
    "opaque.tif": pillow("RGBA"),
    "lzw.tiff": pillow(compression="tiff_lzw"),
    "big-endian.tif": tiff(wide, byteorder=">"),
    "float.tif": tiff(lambda a: a / np.float32(255), compression="zlib"),
    "32.tif": tiff(lambda a: a * np.uint32(0x01010101)),
    "tiled.tif": tiff(tile=(16, 16)),
    "thumbnail.tif": with_thumbnail,
    "8.npy": np.save,
    "big-endian.npy": lambda path, a: np.save(path, wide(a).astype(">u2")),
    "fortran.npy": lambda path, a: np.save(path, np.asfortranarray(a / 255)),
    "batch-of-one.npy": lambda path, a: np.save(path, a[None]),
    "one.npz": lambda path, a: np.savez_compressed(path, image=a, exposure=0.1),
    "old.mat": lambda path, a: scipy.io.savemat(path, {"y": a, "sd": 0.1, "note": "text"}),
    "struct.mat": lambda path, a: scipy.io.savemat(path, {"s": {"y": a / 255, "t": [1, 2]}}),
    "new.mat": lambda path, a: matlab73(path, y=a / 255, sd=0.1),
    "plain.h5": hdf5,
}


@pytest.mark.parametrize("picture", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_picture(tmp_path, name, picture):
    FORMS[name](tmp_path / name, picture)
    image = read_image(tmp_path / name)
    assert image.dtype == np.float32 and not np.ma.is_masked(image)
    np.testing.assert_array_equal(image, (picture / 255).astype(np.float32))


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("share", [0, 0.1, 0.5])
def test_a_cut_off_file_is_refused_or_read_whole(tmp_path, name, share):
    path = tmp_path / name
    FORMS[name](path, RGB)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    try:
        image = read_image(path)
    except FileError as error:
        assert name in str(error)
    else:  # only what followed the picture was lost
        np.testing.assert_allclose(image, RGB / 255, atol=1e-7)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_16_bit_png_keeps_its_low_bits(tmp_path, channels):
    samples = np.random.default_rng(1).integers(1, 2**16, (5, 7, channels))
    png16(tmp_path / "a.png", samples)
    expected = samples[..., :3] if channels > 2 else samples[..., 0]
    np.testing.assert_allclose(read_image(tmp_path / "a.png") * 65535, expected, atol=0.01)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_a_viewer_turns_it(tmp_path, suffix, orientation):
    picture = PIL.Image.fromarray(GREY)
    picture.getexif()[274] = orientation
    picture.save(tmp_path / f"a.{suffix}", exif=picture.getexif(), quality=100)
    expected = np.asarray(PIL.ImageOps.exif_transpose(picture)) / 255
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}"), expected, atol=0.01)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (tiff(lambda a: 255 - a, photometric="miniswhite"), GREY / 255),
        (tiff(lambda a: a <= 127, photometric="miniswhite"), GREY > 127),
        (tiff(lambda a: a * np.uint16(16), bitspersample=12), GREY / 4095 * 16),
        (lambda path, a: PIL.Image.fromarray(a > 127).save(path, compression="group4"), GREY > 127),
        (tiff(lambda _: np.moveaxis(RGB, 2, 0), photometric="rgb", planarconfig=2), RGB / 255),
    ],
)
def test_tiff_tags_are_honoured(tmp_path, write, expected):
    write(tmp_path / "a.tif", GREY)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), expected, atol=1e-7)


def test_one_bit_png(tmp_path):
    PIL.Image.fromarray(GREY > 127).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), GREY > 127)


def test_transparent_and_nan_pixels_are_missing(tmp_path):
    hidden = GREY < 40
    alpha = np.where(hidden, 0, RGB[..., 1] | 1).astype(np.uint8)
    PIL.Image.fromarray(np.dstack([GREY, alpha])).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", np.where(hidden, np.nan, GREY / 255))
    premultiplied = np.dstack([GREY / 255 * alpha / 255, alpha / 255])
    tifffile.imwrite(tmp_path / "a.tif", premultiplied, extrasamples=["assocalpha"])
    for name in ("a.png", "a.npy", "a.tif"):
        image = read_image(tmp_path / name)
        np.testing.assert_array_equal(image.mask, hidden)
        np.testing.assert_allclose(image.compressed(), GREY[~hidden] / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.mat", lambda path, **arrays: scipy.io.savemat(path, arrays)),
        ("b.mat", matlab73),
        ("a.npz", np.savez),
    ],
)
def test_several_arrays_are_listed_and_can_be_chosen(tmp_path, name, save):
    save(tmp_path / name, blurred=GREY, kernel=GREY[:3, :5])
    with pytest.raises(FileError, match=r":blurred \(13×18\), .*:kernel \(3×5\)"):
        read_image(tmp_path / name)
    with pytest.raises(FileError, match=r"has no 'psf'.*:kernel"):
        read_image(f"{tmp_path / name}:psf")
    np.testing.assert_allclose(read_image(f"{tmp_path / name}:kernel") * 255, GREY[:3, :5], 1e-6)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", np.save),
        ("a.tif", tifffile.imwrite),
        ("imagej.tif", tiff(imagej=True, truncate=True)),
        ("packed.tif", tiff(compression="zlib")),
        ("bands.tif", tiff(photometric="minisblack", planarconfig="separate")),
        ("a.mat", lambda path, a: scipy.io.savemat(path, {"y": np.moveaxis(a, 0, 2)})),
        ("b.mat", lambda path, a: matlab73(path, y=np.moveaxis(a, 0, 2))),
    ],
)
def test_a_stack_is_listed_and_can_be_sliced(tmp_path, name, save):
    stack = np.stack([np.roll(GREY, shift) for shift in range(5)])
    save(tmp_path / name, stack)
    for choice in ("", ":5"):
        with pytest.raises(FileError, match=r"stack of 5 images of 13×18.*:0 to .*:4"):
            read_image(f"{tmp_path / name}{choice}")
    np.testing.assert_allclose(read_image(f"{tmp_path / name}:3") * 255, stack[3], 1e-6)


def test_wide_integers_need_their_white(tmp_path):
    np.save(tmp_path / "a.npy", GREY.astype(int))
    with pytest.raises(FileError, match="--white"):
        read_image(tmp_path / "a.npy")
    np.testing.assert_allclose(read_image(tmp_path / "a.npy", white=255), GREY / 255, 1e-6)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (GREY * 1j, "real numbers"),
        (np.full((5, 5), np.nan), "no usable pixel"),
        (np.zeros((0, 5)), "empty"),
        (np.ones(5), "rows and columns"),
        (np.array([[{}, {}]] * 2), "objects"),
    ],
)
def test_what_is_no_picture_is_refused(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(FileError, match=message):
        read_image(tmp_path / "a.npy")


def test_complex_matlab_data_is_not_cut_to_its_real_part(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"y": GREY * (1 + 1j)})
    with pytest.raises(FileError, match="complex"):
        read_image(tmp_path / "a.mat")


def test_an_oversized_file_is_refused_from_its_header(tmp_path):
    png16(tmp_path / "big.png", GREY, shape=(10_000, 10_000))
    png16(tmp_path / "huge.png", GREY, shape=(100_000, 100_000))
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("y", (10**6, 10**6), "f4", chunks=(64, 64))
    for path in tmp_path.iterdir():
        with pytest.raises(FileError, match="above the limit"):
            read_image(path)
