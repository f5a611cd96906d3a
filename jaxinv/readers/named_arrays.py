"""Files of named arrays: NumPy, MATLAB and HDF5. Nothing is unpickled."""

import contextlib
import functools
import math
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import scipy.io

from jaxinv.readers.headers import MOST_PIXELS, FileError


class Variable(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[Any], np.ndarray]
    """Takes a tuple of indices and slices; `()` reads everything."""


@contextlib.contextmanager
def open_npy(path: Path) -> Iterator[dict[str, Variable]]:
    array = np.lib.format.open_memmap(path, mode="r")
    yield {"": Variable(array.shape, lambda index: np.array(array[index]))}


def _loaded_whole(path: Path, shape: tuple[int, ...], load: Callable[[], Any]) -> Variable:
    def read(index: Any) -> np.ndarray:
        if math.prod(shape) > 4 * MOST_PIXELS:
            raise FileError(f"{path} holds an array of shape {shape}, too large. Save one slice.")
        return np.asarray(load())[index]

    return Variable(shape, read)


@contextlib.contextmanager
def open_npz(path: Path) -> Iterator[dict[str, Variable]]:
    def variable(member: str) -> Variable:
        with archive.open(member) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            header = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape = header(file)[0]
        return _loaded_whole(path, shape, lambda: np.lib.format.read_array(archive.open(member)))

    with zipfile.ZipFile(path) as archive:
        yield {member.removesuffix(".npy"): variable(member) for member in archive.namelist()}


def _numeric_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    names: list[str] = []
    file.visit(names.append)
    datasets = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
    return {name: dataset for name, dataset in datasets.items() if dataset.dtype.kind in "biufcV"}


@contextlib.contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, Variable]]:
    with h5py.File(path) as file:
        yield {
            name: Variable(d.shape, d.__getitem__) for name, d in _numeric_datasets(file).items()
        }


def _column_major(dataset: h5py.Dataset) -> Variable:
    def read(index: Any) -> np.ndarray:
        array = dataset[(..., *(*index, *[slice(None)] * (dataset.ndim - len(index)))[::-1])].T
        return array.astype(bool) if dataset.attrs.get("MATLAB_class") == b"logical" else array

    return Variable(dataset.shape[::-1], read)


def _load_matlab(path: Path, name: str) -> np.ndarray:
    # Without `mat_dtype`, doubles that happen to be whole numbers would come back as integers.
    try:
        with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
            return scipy.io.loadmat(path, variable_names=[name], mat_dtype=True)[name]
    except np.exceptions.ComplexWarning:
        raise FileError(f"{path}:{name} is complex. Save its modulus or its real part.") from None


def _fields(name: str, array: Any) -> Iterator[tuple[str, Variable]]:
    if not isinstance(array, np.ndarray):
        return
    if array.dtype.names and array.size == 1:
        for field in array.dtype.names:
            yield from _fields(f"{name}/{field}", array[field].item())
    elif array.dtype.kind in "biuf":
        yield name, Variable(array.shape, array.__getitem__)


@contextlib.contextmanager
def open_matlab(path: Path) -> Iterator[dict[str, Variable]]:
    """Numeric variables as MATLAB shows them. The field of a struct is `struct/field`."""
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            yield {
                name: _column_major(dataset)
                for name, dataset in _numeric_datasets(file).items()
                if not name.startswith("#") and dataset.attrs.get("MATLAB_class") != b"char"
            }
        return
    variables: dict[str, Variable] = {}
    for name, shape, kind in scipy.io.whosmat(path):
        if kind == "struct":
            variables.update(_fields(name, _load_matlab(path, name)))
        elif kind in ("double", "single", "logical") or kind.startswith(("int", "uint")):
            variables[name] = _loaded_whole(
                path, shape, functools.partial(_load_matlab, path, name)
            )
    yield variables
