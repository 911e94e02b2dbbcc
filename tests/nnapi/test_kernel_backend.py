import itertools
import weakref

import numpy as np
import pytest

from nnpydelegate.backend import Context, KernelBackend, Unsupported, check_operation
from nnpydelegate.nnapi import Model, NnapiError, Op, Operand, make_operation
from nnpydelegate.nnapi import OperandType as Type


@pytest.fixture
def table():
    class Table(KernelBackend):
        name = "table"

    return Table


def chain(op, length=1, type=Type.TENSOR_FLOAT32, shape=(2,)):
    operands = [Operand(type, shape) for _ in range(length + 1)]
    operations = [make_operation(op, [x], [y]) for x, y in itertools.pairwise(operands)]
    return Model(tuple(operations), (operands[0],), (operands[-1],))


def decline(backend, model):
    with pytest.raises(Unsupported) as caught:
        check_operation(backend, model.operations[0])
    return str(caught.value)


def test_what_the_table_lacks_is_declined_in_check(table):
    table.kernel(Op.NEG)(lambda op: np.negative)

    @table.kernel(Op.EXP)
    def exp(op):
        raise Unsupported("too hard")

    assert decline(table(), chain(Op.ABS)) == "no kernel for ABS"
    assert decline(table(), chain(Op.NEG, type=Type.TENSOR_INT32)) == "no NEG kernel for TENSOR_INT32"
    assert decline(table(), chain(Op.NEG, shape=(-1,))) == "its shapes are known only at run time"
    assert decline(table(), chain(Op.EXP)) == "too hard"


def test_a_setting_must_be_constant(table):
    x, y, shape = (
        Operand(Type.TENSOR_FLOAT32, (2,)),
        Operand(Type.TENSOR_FLOAT32, (2,)),
        Operand(Type.TENSOR_INT32, (1,)),
    )
    model = Model((make_operation(Op.RESHAPE, [x, shape], [y]),), (x, shape), (y,))
    assert decline(table(), model) == "it needs its settings, such as axes and sizes, to be constant"


def test_a_subclass_inherits_kernels_without_changing_its_base(table):
    table.kernel(Op.NEG)(lambda op: np.negative)

    class More(table):
        pass

    More.kernel(Op.ABS)(lambda op: np.abs)
    check_operation(More(), chain(Op.NEG).operations[0])
    assert decline(table(), chain(Op.ABS)) == "no kernel for ABS"


@pytest.mark.parametrize(("declared", "sizes", "expected"), [(2, [2, 2, 2], [2]), (-1, [2, 2, 3], [2, 3])])
def test_a_kernel_is_configured_once_for_a_shape(table, declared, sizes, expected):
    configured = []

    @table.kernel(Op.NEG)
    def neg(op):
        configured.append(op.outputs[0].shape[0])
        return np.negative

    run = table().compile(chain(Op.NEG, shape=(declared,)), Context())
    for size in sizes:
        output = np.zeros(size, np.float32)
        run([np.ones(size, np.float32)], [output])
        assert output.tolist() == [-1] * size
    assert configured == expected


def test_intermediates_are_freed_after_their_last_use(table):
    made, alive = [], []

    def neg(x):
        alive.append(sum(reference() is not None for reference in made))
        made.append(weakref.ref(y := -x))
        return y

    table.kernel(Op.NEG)(lambda op: neg)
    table().compile(chain(Op.NEG, length=5), Context()).evaluate([np.ones(2, np.float32)])
    assert alive == [0, 1, 1, 1, 1]


def test_a_result_of_the_wrong_shape_is_not_broadcast(table):
    table.kernel(Op.NEG)(lambda op: lambda x: -x[:1])
    with pytest.raises(NnapiError, match=r"NEG gave shape \[1\], not \[2\]"):
        table().compile(chain(Op.NEG), Context())([np.ones(2, np.float32)], [np.ones(2, np.float32)])
