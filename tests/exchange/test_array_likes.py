"""What people hold: lists, tables, datasets, and anything with __array__."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_same

import fdx
from fdx import SupportLevel, errors

need = pytest.importorskip
BIG = 2**53 + 1
MATRIX = np.arange(12, dtype="f4").reshape(4, 3)


def check(source, expected, shares):
    """The values, the plan and each copy mode agree."""
    first, second, copy = (fdx.to_numpy(source, copy=copy) for copy in (None, None, True))
    for result in (first, copy, fdx.from_dlpack(source)):
        assert_same(result, expected)
    assert np.shares_memory(first, second) == shares
    assert copy.flags.writeable and not np.shares_memory(first, copy)
    assert (fdx.plan(source, "numpy").level is SupportLevel.NATIVE) == shares
    if shares:
        assert np.shares_memory(fdx.to_numpy(source, copy=False), first)
    else:
        with pytest.raises(errors.CopyRequiredError):
            fdx.to_numpy(source, copy=False)


@pytest.mark.parametrize(
    "literal",
    [
        *(3, 2.5, True, 1j, [BIG, -1], [2**63], [[1.5, 2.0], (3.0, np.nan)], [1, 2.5], [2.5, 1]),
        *([True, False], [np.float32(1)], [MATRIX, MATRIX], [[1, 2], [True, 4]]),
    ],
    ids=repr,
)
def test_lists_and_scalars(literal):
    check(literal, np.array(literal), shares=False)


def test_empty_lists():
    assert [fdx.to_numpy(x).shape for x in ([], [[], []])] == [(0,), (2, 0)]


def test_lists_that_make_no_exact_array():
    endless, huge = [], [0]
    endless += [endless, endless]
    for _ in range(62):
        huge = [huge, huge]
    for literal, cause in [
        ([BIG, 0.5], "exactly"), ([2**63, -1], "exactly"), ([2**64], "exactly"),
        ([np.array([BIG]), np.ones(1)], "exactly"), ([1, None], "NoneType"), (["1"], "str"),
        ([[1], [2, 3]], "differ in length"), ([[1], 2], "differ in length"), (endless, "nested"),
        ([1, endless], "nested"), (huge, "no array"), ([np.ma.masked], "to_numpy"),
    ]:  # fmt: skip
        with pytest.raises(errors.ExchangeError, match=cause):
            fdx.to_numpy(literal)


def test_pandas():
    pd = need("pandas")
    check(pd.Series([1.0, np.nan]), np.array([1.0, np.nan]), shares=True)
    check(pd.Index([3, 4]), np.array([3, 4]), shares=True)
    check(pd.Series([BIG], dtype="Int64"), np.array([BIG]), shares=True)
    check(pd.Series([5, 7, 5], dtype="category"), np.array([5, 7, 5]), shares=False)
    check(pd.DataFrame(MATRIX), MATRIX, shares=True)
    mixed = pd.DataFrame({"a": pd.array([1, 2], "Int64"), "b": [0.5, 1], "c": [True, False]})
    check(mixed, np.array([[1, 0.5, 1], [2, 1, 0]]), shares=False)
    with pytest.raises(errors.UnsupportedDTypeError, match="'a' has integers"):
        fdx.to_numpy(pd.DataFrame({"a": [BIG], "b": [0.5]}))


def test_a_write_never_reaches_pandas(torch):
    pd = need("pandas", "3")
    for series in (pd.Series([1, 2]), pd.Series([1, 2], dtype="Int64")):
        fdx.to_torch(series).zero_()
        assert series.tolist() == [1, 2]


def test_a_write_through_pandas_never_reaches_jax(jax):
    aligned = fdx.to_numpy(fdx.empty(4, "float32"))
    aligned[:] = 1
    series = need("pandas").Series(aligned, copy=False)
    result = fdx.to_jax(series)
    series.iloc[0] = 2
    assert aligned[0] == 2 and result.tolist() == [1] * 4


def test_polars_and_arrow_backed_pandas():
    pl, pd, pa = need("polars"), need("pandas"), need("pyarrow")
    check(pl.Series([BIG, 1]), np.array([BIG, 1]), shares=True)
    check(pl.Series(MATRIX)[1:], MATRIX[1:], shares=True)
    check(pl.DataFrame(MATRIX), MATRIX, shares=False)
    check(pd.Series([BIG], dtype="int64[pyarrow]"), np.array([BIG]), shares=True)
    check(pa.table({"a": [1, 2], "b": [3, 4]}), np.array([[1, 3], [2, 4]]), shares=False)
    assert fdx.from_dlpack(pl.Series([1])).readonly
    check(pl.Series([1]).append(pl.Series([2])), np.array([1, 2]), shares=False)


@pytest.mark.parametrize("protocol", ["array", "device_array", "stream"])
def test_the_arrow_pycapsule_interface(protocol):
    pa = need("pyarrow")
    rows = pa.FixedSizeListArray.from_arrays(pa.array(MATRIX.ravel()), 3)[1:]
    inner, name = (
        pa.chunked_array([rows]) if protocol == "stream" else rows,
        f"__arrow_c_{protocol}__",
    )
    methods = {name: lambda _, *given, **named: getattr(inner, name)(*given, **named)}
    check(type("Producer", (), {**methods, "__len__": lambda _: 3})(), MATRIX[1:], shares=True)


def test_a_stream_is_not_used_up_by_a_plan_or_a_refusal():
    stream = need("pyarrow").table({"a": [1, 2]}).to_reader()
    assert "only once" in fdx.plan(stream, "numpy").reason
    with pytest.raises(errors.CopyRequiredError):
        fdx.to_numpy(stream, copy=False)
    assert fdx.to_numpy(stream).tolist() == [[1], [2]]


def test_xarray():
    xr = need("xarray")
    check(xr.DataArray(MATRIX), MATRIX, shares=True)
    assert_same(fdx.to_numpy(xr.DataArray(MATRIX).variable), MATRIX)
    assert_same(fdx.to_numpy(xr.DataArray([0, 0], {"x": [3, 4]}).x), np.array([3, 4]))
    assert fdx.from_dlpack(xr.DataArray(np.frombuffer(b"abcd", "u1"))).readonly


@pytest.mark.parametrize("dtype", ["Int64", "Float64"])
def test_nulls_inside_xarray(dtype):
    column = need("xarray").DataArray(need("pandas").array([1, None], dtype))
    with pytest.raises(errors.HiddenMeaningError, match="fillna"):
        fdx.to_numpy(column)
    assert fdx.to_numpy(column.fillna(0)).tolist() == [1, 0]


def test_datasets_on_disk_are_read_only_when_they_must_be(tmp_path, monkeypatch):
    h5py, zarr = need("h5py"), need("zarr")
    check(zarr.array(MATRIX), MATRIX, shares=False)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        dataset = file.create_dataset("x", data=MATRIX)
        check(dataset, MATRIX, shares=False)
        monkeypatch.delattr(h5py.Dataset, "read_direct")
        assert fdx.plan(dataset, "numpy").level is SupportLevel.FALLBACK_COPY


def test_an_older_array_method():
    class Old:
        def __array__(self):
            return MATRIX

    assert np.shares_memory(fdx.to_numpy(Old()), MATRIX)
    assert not np.shares_memory(fdx.to_numpy(Old(), copy=True), MATRIX)


def test_a_tensorflow_variable_gives_its_values_at_the_call():
    variable = need("tensorflow").Variable(MATRIX)
    values = fdx.to_numpy(variable)
    variable.assign_add(MATRIX)
    variable[0, 0].assign(9)
    assert np.array_equal(values, MATRIX) and not values.flags.writeable


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[ns]", "i4,f8", "U2", "O", np.longdouble])
def test_numpy_gets_its_own_types(dtype):
    values = np.zeros((2, 3), dtype).view(np.recarray)
    for copy in (None, False, True):
        result = fdx.to_numpy(values, copy=copy)
        assert type(result) is np.ndarray and result.tolist() == values.tolist()
        assert np.shares_memory(result, values) == (not copy)
        assert (fdx.plan(values, "numpy", copy=copy).level is SupportLevel.NATIVE) == (not copy)
    for order in "CF":
        assert fdx.to_numpy(values[:, ::2], order=order).flags[order]


def test_dates_from_tables():
    pa, pd = need("pyarrow"), need("pandas")
    times = np.array(["2020-01-01", "2021-06-01"], "M8[s]")
    for source in (pa.array(times), pd.Series(times), pa.array(times.astype("M8[D]")), times[0]):
        for copy in (None, True):
            assert (fdx.to_numpy(source, copy=copy) == times[: np.size(source)]).all()
    with pytest.raises(errors.UnsupportedDTypeError, match="datetime64"):
        fdx.from_dlpack(pa.array(times))


def test_the_lazy_zeros_of_autograd(torch):
    x = torch.ones(3, requires_grad=True)
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert zeros._is_zerotensor()
    check(zeros, np.zeros(3, "f4"), shares=False)


def gguf_tensor(path):
    gguf = need("gguf")
    writer = gguf.GGUFWriter(path, "test")
    writer.add_tensor("x", MATRIX)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    return gguf.GGUFReader(path).tensors[0]


def torchao_weight(_):
    torch, quantization = need("torch"), need("torchao.quantization")
    layer = torch.nn.Linear(32, 2).requires_grad_(False)
    quantization.quantize_(layer, quantization.Int8WeightOnlyConfig())
    return layer.weight


def column(library, values, *arguments, **keywords):
    return lambda _: need(library).Series(values, *arguments, **keywords)


# The source, the advice in its error, and what following that advice looks like.
REMEDIES = {
    "dict": (lambda _: {"a": MATRIX}, "each of its values", lambda x: x["a"]),
    "set": (lambda _: {1, 2}, "list(x)", list),
    "sparse": (
        lambda _: need("scipy.sparse").csr_matrix(MATRIX),
        ".toarray()",
        lambda x: x.toarray(),
    ),
    "raw": (
        lambda _: np.zeros(2, "V2"),
        "x.view(ml_dtypes.bfloat16)",
        lambda x: x.view(ml_dtypes.bfloat16),
    ),
    "fields": (lambda _: np.zeros(2, "i4,f4"), "x['f0']", lambda x: x["f0"]),
    "dates": (lambda _: np.zeros(2, "M8[s]"), "astype()", lambda x: x.astype("i8")),
    "masked": (lambda _: np.ma.masked_equal([1, 2], 1), ".filled(value)", lambda x: x.filled(0)),
    "nullable": (
        column("pandas", [1, None], dtype="Int64"),
        ".fillna(value)",
        lambda x: x.fillna(0),
    ),
    "Arrow in pandas": (
        column("pandas", [1, None], dtype="int64[pyarrow]"),
        ".fillna(value)",
        lambda x: x.fillna(0),
    ),
    "objects": (column("pandas", [1, 2], dtype=object), "astype()", lambda x: x.astype("i8")),
    "polars": (column("polars", [1, None]), ".fill_null(value)", lambda x: x.fill_null(0)),
    "text column": (
        lambda _: need("pandas").DataFrame({"a": [1], "b": ["x"]}),
        "numeric columns",
        lambda x: x[["a"]],
    ),
    "tensors in a list": (
        lambda _: [need("torch").ones(2)],
        "fdx.to_numpy",
        lambda x: [*map(fdx.to_numpy, x)],
    ),
    "GGUF": (gguf_tensor, "fdx.formats.wrap(x)", lambda x: fdx.formats.wrap(x)),
    "torchao": (torchao_weight, ".dequantize()", lambda x: x.dequantize()),
}


@pytest.mark.parametrize("name", REMEDIES)
def test_the_advice_of_an_error_works(name, tmp_path):
    make, advice, follow = REMEDIES[name]
    source = make(tmp_path / "file")
    with pytest.raises(errors.ExchangeError) as refusal:
        fdx.from_dlpack(source)
    assert advice in str(refusal.value)
    assert fdx.to_numpy(fdx.from_dlpack(follow(source))).size
