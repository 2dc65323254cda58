"""Other people's programs and tests, unedited, give the same numbers under the switch."""

import pytest
from frameworks.calls import needs

import gausskit as gk

torch = needs("torch", "make test EXTRAS=opencl-cpu,torch")
pytestmark = pytest.mark.slow


def package(name):
    return needs(name, "pip install gpytorch kornia torch-kf expecttest")


def assert_unchanged(program, *operations):
    torch.manual_seed(0)
    theirs = program()
    torch.manual_seed(0)
    with gk.torch.enable("auto") as switch:
        ours = program()
    assert switch.taken
    assert set(operations) <= switch.taken.keys(), switch
    torch.testing.assert_close(ours, theirs, rtol=1e-7, atol=1e-9)


def random(put, *shape):
    return torch.randn(*shape, dtype=torch.float64, device=put.place)


def test_gpytorch_trains_and_predicts(put):
    gpytorch, batch = package("gpytorch"), torch.Size([5])

    class Model(gpytorch.models.ExactGP):
        def __init__(self, x, y):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood(batch_shape=batch))
            self.kernel = gpytorch.kernels.MaternKernel(batch_shape=batch)

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[..., 0], self.kernel(x))

    def program():
        x = random(put, 5, 16, 1)
        y = torch.sin(3 * x[..., 0])
        model = Model(x, y).to(x)
        likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
        for _ in range(10):
            optimiser.zero_grad()
            (-likelihood(model(x), y).sum()).backward()
            optimiser.step()
        prediction = model.eval()(x + 0.1)
        return [*model.parameters(), prediction.mean, prediction.variance]

    assert_unchanged(program, "cholesky", "solve_triangular")


def test_kornia_warps_and_differentiates(put):
    geometry = package("kornia").geometry

    def program():
        corners = put([[0.0, 0], [15, 0], [15, 15], [0, 15]])
        a, b = (corners + random(put, 6, 4, 2) for _ in range(2))
        homography = geometry.get_perspective_transform(a.requires_grad_(), b)
        warped = geometry.warp_perspective(random(put, 6, 1, 16, 16), homography, (16, 16))
        fitted = geometry.find_homography_dlt(a, b, solver="lu")
        return warped, fitted, torch.autograd.grad(warped.square().sum() + fitted.sum(), a)

    # Which operations it uses changes from release to release.
    assert_unchanged(program)


def test_torch_kf_filters_and_smooths(put):
    kf = package("torch_kf")

    def program():
        eye = torch.eye(4, dtype=torch.float64, device=put.place)
        kalman = kf.KalmanFilter(eye + eye.roll(2, 1).triu(), eye[:2], eye / 10, eye[:2, :2])
        first = kf.GaussianState(random(put, 50, 4, 1), eye.repeat(50, 1, 1))
        states = kalman.filter(first, random(put, 20, 50, 2, 1), return_all=True)
        smooth = kalman.rts_smooth(states)
        return smooth.mean, smooth.covariance

    assert_unchanged(program, "inv")


def test_torchaudio_forms_beams(put):
    transforms = pytest.importorskip("torchaudio", reason="needs torchaudio").transforms

    def program():
        spectrum = torch.view_as_complex(random(put, 2, 4, 33, 50, 2))
        mask = random(put, 2, 33, 50).sigmoid()
        return transforms.MVDR(solution="ref_channel")(spectrum, mask, 1 - mask)

    assert_unchanged(program, "solve")


OPERATORS = """solve solve_ex inv inv_ex lu lu_factor lu_factor_ex lu_solve det slogdet cholesky
cholesky_ex solve_triangular lstsq tensorinv tensorsolve"""
OPERATORS = [f"linalg.{name}" for name in OPERATORS.split()]
OPERATORS += ["cholesky_solve", "cholesky_inverse", "triangular_solve", "logdet", "lu_solve"]


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.gpu_cases(dtype=[torch.float64])
def test_pytorchs_own_samples(put, dtype):
    """In one test, as each worker would take seconds to import them."""
    package("expecttest")
    for name in OPERATORS:
        check_samples(put, name, dtype)


def check_samples(put, name, dtype):
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.utils._pytree import tree_leaves

    def run(operator, sample):
        outputs = tree_leaves(operator(sample.input, *sample.args, **sample.kwargs))
        given = [x for x in (sample.input, *sample.args) if getattr(x, "requires_grad", False)]
        total = sum((x + 0.5).abs().sum() for x in outputs if x.requires_grad)
        # Which pivots are taken is free, so factors are compared through their product.
        if name in ("linalg.lu_factor", "linalg.lu_factor_ex"):
            outputs[:2] = torch.lu_unpack(*outputs[:2])
        if name.startswith("linalg.lu") and "solve" not in name:
            p, low, up, *outputs[:] = outputs
            outputs.append(p.to(low.dtype) @ low @ up if p.numel() else low @ up)
            total = (outputs[-1] + 0.5).abs().sum()
        return outputs, torch.autograd.grad(total, given, materialize_grads=True)

    operator, taken = next(x for x in op_db if x.name == name and not x.variant_test_name), 0
    for sample in operator.sample_inputs(put.place, dtype, requires_grad=True):
        theirs = run(operator, sample)
        with gk.torch.enable("auto") as switch:
            ours = run(operator, sample)
        torch.testing.assert_close(ours, theirs, equal_nan=True, msg=f"{name}: {{}}".format)
        taken += switch.taken.total()
    assert taken, name
