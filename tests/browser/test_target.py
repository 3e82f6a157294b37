"""The `wasm` target against eager, in the first browser that there is."""

import base64

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.targets.wasm import RUNTIME
from minigrad.compiler.targets.wasm.module import pack
from minigrad.pages.memory import PageModule
from tests.browser import browsers
from tests.compiler.loop_cases import CASES, assert_loop_compiles
from tests.compiler.programs import assert_program_compiles, image_program, random_program
from tests.op_cases import TYPED_CASES, assert_case_compiles, compiled

CALL = """async ({ module, step, values, wanted }) => {
  if (module) window.machine = await instantiate(module);
  for (const [region, packed] of values) machine.bytes(region).set(await unpack(packed));
  return [machine.run(step), wanted.map((region) => machine.bytes(region).toBase64())];
}"""


class Refused(Exception):
    pass


@pytest.fixture(scope="module")
def browser():
    with browsers.running(next(filter(browsers.find, browsers.COMMANDS), "chromium")) as browser:
        yield browser


@pytest.fixture(scope="module")
def build(browser):
    """Stands in for `Trace.compile`. Variables live in the browser, and are copied back after each call."""
    page = browser.new_page()
    page.add_script_tag(path=RUNTIME)

    def build(trace):
        module = PageModule()
        step = module.add_trace(trace)
        variables = [source for source in trace.captured if isinstance(source, mg.Tensor)]
        wanted = [*step["outputs"], *(module.place(variable, trace.backend) for variable in variables)]
        unsent = [module.compile()]

        def call(*arguments):
            values = [[region, pack(x.tobytes())] for region, x in zip(step["arguments"], arguments, strict=True)]
            message = {"module": unsent.pop() if unsent else None, "step": step, "values": values, "wanted": wanted}
            passed, contents = page.evaluate(CALL, message)
            arrays = [
                np.frombuffer(base64.b64decode(content), like.dtype).reshape(like.shape)
                for content, like in zip(contents, [*trace.graph.outputs, *variables], strict=True)
            ]
            for variable, array in zip(variables, arrays[len(step["outputs"]) :], strict=True):
                variable.assign(array)
            if not passed:
                raise Refused
            return arrays[: len(step["outputs"])]

        return call

    return build


@pytest.mark.parametrize(("case", "dtype"), TYPED_CASES, ids=str)
def test_each_op_equals_eager(case, dtype, build):
    assert_case_compiles(case, dtype, build=build)


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_equal_eager(seed, build):
    assert_program_compiles(random_program(seed, 10, finite=seed % 2 == 0), build=build)


@pytest.mark.parametrize("seed", range(100, 108))
def test_programs_on_images_equal_eager(seed, build, monkeypatch):
    assert_program_compiles(image_program(seed, monkeypatch), build=build, steps=1)


@pytest.mark.parametrize("name", CASES)
def test_loops_equal_eager(name, build):
    assert_loop_compiles(name, build=build)


@pytest.mark.parametrize("bad", [3, -4, 2**32, 2**40 + 1])
def test_a_bad_index_stops_the_step_before_state_changes(bad, build):
    table = mg.nn.Buffer([10.0, 20.0, 30.0])

    def step(rows):
        table.assign(table + 1)
        return [table[rows]]

    good = mg.tensor([0, -1])
    program = compiled(step, good, build=build)
    with pytest.raises(Refused):
        program(mg.tensor([0, bad]))
    assert program(good)[0].tolist() == [11, 31]
