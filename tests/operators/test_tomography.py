import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxinv import operators as op
from jaxinv.operators.tomography.scatter import scattered_in_any_order
from jaxinv.testing import check_operator
from tests.operators.ellipses import HEAD, line_integrals, picture

FAN = {"source_distance": 60.0, "detector_distance": 25.0}
both_beams = pytest.mark.parametrize("fan", [{}, FAN], ids=["parallel", "fan"])


def beam(shape, **scan):
    return (op.FanBeam if "source_distance" in scan else op.ParallelBeam)(shape, **scan)


def error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@both_beams
def test_projections_equal_exact_line_integrals_and_astra(fan):
    shape, pixel, degrees = (151, 134), 0.25, np.arange(-20, 340, 7.5)
    scan = {"degrees": degrees, "detectors": 170, "detector_size": 0.3, **fan}
    x = picture(HEAD, 18, shape, pixel)
    sinogram = beam(shape, pixel_size=pixel, **scan)(x)
    assert error(sinogram, line_integrals(HEAD, 18, **scan)) < 0.007

    astra = pytest.importorskip("astra")
    height, width = (n * pixel / 2 for n in shape)
    volume = astra.create_vol_geom(*shape, -width, width, -height, height)
    kind, projector = ("fanflat", "line_fanflat") if fan else ("parallel", "linear")
    views = astra.create_proj_geom(kind, 0.3, 170, np.deg2rad(degrees), *fan.values())
    theirs = astra.create_sino(x, astra.create_projector(projector, views, volume))[1]
    assert error(sinogram, theirs) < (0.004 if fan else 0.001)


@pytest.mark.parametrize(("fan", "degrees"), [({}, [0, 33, 45, 90, 250]), (FAN, [0, 200])])
def test_contract_with_a_narrow_off_centre_detector(fan, degrees):
    check_operator(beam((17, 19), degrees=degrees, detectors=11, centre=5.3, **fan))


@pytest.mark.parametrize(
    ("shape", "scan"),
    [
        ((256, 256), {"detectors": 256}),
        ((140, 31), {"detectors": 700, "detector_size": 0.07, "centre": 100.3}),
        ((1, 40), {"detectors": 9, "detector_size": 6.5}),
        ((256, 256), {"detectors": 400, "source_distance": 700, "detector_distance": 300}),
        ((37, 50), {"detectors": 900, "source_distance": 19, "detector_distance": 0}),
    ],
)
def test_adjoint_is_exact_and_weights_are_nonnegative(shape, scan):
    rng = np.random.default_rng(1)
    A = beam(shape, degrees=rng.uniform(-360, 360, 23), **scan)
    x, y = rng.standard_normal(shape), rng.standard_normal(A.output_shape)
    assert np.vdot(A(x), y) == pytest.approx(np.vdot(x, A.adjoint(y)), rel=1e-5)
    assert A(x > 2).min() >= 0
    assert A.adjoint(y > 2).min() >= 0


def test_a_pixel_lands_where_the_convention_says():
    image = np.zeros((9, 11))
    image[1, 7] = 1  # x = 2, y = 3
    scan = {"degrees": [0, 90, 180, 270], "detectors": 15}
    expected = np.eye(15)[[9, 10, 5, 4]]
    np.testing.assert_allclose(op.ParallelBeam(image.shape, **scan)(image), expected, atol=1e-6)
    moved = op.ParallelBeam(image.shape, centre=7.3, **scan)(image)
    np.testing.assert_allclose(moved, 0.7 * expected + 0.3 * np.roll(expected, 1, 1), atol=1e-5)


@both_beams
def test_transposing_the_problem_transposes_the_answer(fan):
    # Swapping the axes is a mirror: it reverses the turn and the detector.
    x, degrees = np.random.default_rng(2).random((17, 19)), np.array([3, 50, 111, 200])
    A = beam(x.shape, degrees=degrees, detectors=25, **fan)
    mirrored = beam(x.T.shape, degrees=90 - degrees, detectors=25, **fan)
    np.testing.assert_allclose(mirrored(x.T)[:, ::-1], A(x), atol=1e-4)


@both_beams
def test_a_view_does_not_depend_on_the_others(fan):
    x, degrees = np.random.default_rng(3).random((40, 33)), np.arange(0, 180, 5)
    few = beam(x.shape, degrees=degrees[2:5], detectors=50, **fan)
    whole = beam(x.shape, degrees=degrees, detectors=50, **fan)
    np.testing.assert_allclose(few(x), whole(x)[2:5], atol=1e-3)


def test_transformations_use_the_written_adjoint():
    A = beam((4, 9), degrees=[10, 30], detectors=14)
    rng = np.random.default_rng(4)
    xs, ys = (jnp.asarray(rng.standard_normal((3, *s))) for s in (A.input_shape, A.output_shape))
    for f, transpose, us, vs in [(A, A.adjoint, xs, ys), (A.adjoint, A, ys, xs)]:
        images, pulled = np.stack([f(u) for u in us]), np.stack([transpose(v) for v in vs])
        np.testing.assert_allclose(jax.vmap(f)(us), images, atol=1e-5)
        np.testing.assert_allclose(jax.jvp(f, (us[0],), (us[1],))[1], images[1], atol=1e-5)
        np.testing.assert_array_equal(jax.linear_transpose(f, us[0])(vs[0])[0], pulled[0])
        np.testing.assert_array_equal(jax.vjp(f, us[0])[1](vs[0])[0], pulled[0])
        np.testing.assert_allclose(jax.vjp(jax.vmap(f), us)[1](vs)[0], pulled, atol=1e-5)


def test_memory_stays_near_that_of_image_and_sinogram():
    A = beam(
        (512, 512), degrees=range(360), detectors=512, detector_size=0.3, pixel_size=0.1, **FAN
    )
    compiled = jax.jit(op.FanBeam.apply_gram).lower(A, jnp.zeros(A.input_shape)).compile()
    usage = compiled.memory_analysis()
    assert usage.temp_size_in_bytes + usage.argument_size_in_bytes < 16 * 4 * 512 * (512 + 360)


@pytest.mark.parametrize("scale", [0, 1e-20, 1, 1e20])
def test_fixed_point_scatter_is_accurate_and_ignores_order(scale):
    rng = np.random.default_rng(5)
    index, values = rng.integers(0, 50, 400), np.float32(scale * rng.uniform(-1, 1, 400))
    bound = jnp.float32(scale * np.bincount(index).max())
    total = scattered_in_any_order([(index, values)], 50, bound)
    np.testing.assert_allclose(total, np.bincount(index, values), atol=1e-6 * scale)
    backwards = scattered_in_any_order([(index[::-1], values[::-1])], 50, bound)
    np.testing.assert_array_equal(backwards, total)


def test_the_adjoint_for_accelerators_equals_the_one_for_cpus(monkeypatch):
    A = beam((30, 30), degrees=[5] * 9, detectors=999, detector_size=0.05, **FAN)
    y = jnp.ones(np.prod(A.output_shape))
    expected = A.adjoint(y.reshape(A.output_shape))
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    assert error(jax.jit(lambda y: A.rays.transpose(y))(y), expected) < 1e-5


@pytest.mark.parametrize(
    "wrong",
    [
        {"shape": (4, 4, 4)},
        {"degrees": []},
        {"degrees": [0, np.nan]},
        {"degrees": [[0, 1]]},
        {"degrees": "all"},
        {"detectors": 0},
        {"detectors": 8.5},
        {"detectors": (4, 4)},
        {"centre": 1e4},
        {"centre": [1, 2]},
        {"pixel_size": 0},
        {"detector_size": -1},
        {"source_distance": 3},
        {"detector_distance": -1},
    ],
    ids=str,
)
def test_bad_arguments_are_named(wrong):
    good = {"shape": (8, 8), "degrees": [0], "detectors": 8, **FAN, "source_distance": 1e3}
    with pytest.raises((ValueError, TypeError), match=f"`{next(iter(wrong))}`"):
        op.FanBeam(**good | wrong)
