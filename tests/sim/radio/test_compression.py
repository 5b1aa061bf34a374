import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.sim.core.arrays import get_size_bytes
from motorcade.sim.core.exceptions import InputError
from motorcade.sim.radio.codec_settings import CodecSettings
from motorcade.sim.radio.compression import CodecError, LinkCodec, load_codecs


def load_uplink(name, **options):
    return load_codecs(CodecSettings(uplink_codec=name, uplink_codec_options=options), ".", 0).uplink


def build_model(seed, size=700, scale=1.0):
    rng = np.random.default_rng(seed)
    w = (rng.normal(size=(size, 1)) * scale).astype(np.float32)
    return {"w": w, "zeros": np.zeros(3, np.float32), "one": np.array(0.3), "count": np.array(7), "none": np.zeros(0)}


def send_step(codec, values, state=None, rng_key=0):
    """Return the decoded step, the encoded arrays and the next state."""
    base = {"w": np.zeros(len(values), np.float32)}
    encoded, state = codec.encode_update({"w": np.float32(values)}, base, state or {}, rng_key)
    return codec.decode_update(encoded, base)["w"].tolist(), encoded, state


def test_int8_worked_example():
    _, encoded, _ = send_step(load_uplink("int8"), [127, -63.4, 0.6])
    assert [array.tolist() for array in encoded.values()] == [[127, -63, 1], [1.0]]


@pytest.mark.parametrize(
    ("name", "options", "expected_bytes"),
    [
        ("float32", {}, 4000),
        ("float16", {}, 2000),
        ("int8", {}, 1000 + 4 * 4),
        ("top-k", {}, 10 * (4 + 4)),
        ("top-k", {"fraction": 1}, 8000),
        ("qsgd", {}, 5000 // 8 + 2 * 4),
        ("qsgd", {"levels": 2, "bucket_size": 100}, 2000 // 8 + 10 * 4),
        ("qsgd", {"levels": 2**15}, 2000 + 2 * 4),
    ],
)
def test_the_estimate_equals_the_encoded_size(name, options, expected_bytes):
    codec = load_uplink(name, **options)
    assert get_size_bytes(send_step(codec, np.ones(1000))[1]) == expected_bytes
    assert codec.estimate_update_bytes({"w": np.ones(1000, np.float32)}) == expected_bytes


@given(st.integers(0, 99), st.integers(1, 900), st.sampled_from([1e-3, 1, 1e3]), st.sampled_from(["float16", "int8"]))
def test_rounding_is_small_and_idempotent(seed, size, scale, name):
    codec, exact = load_uplink(name), build_model(seed, size, scale)
    rounded, _ = codec.encode_model(exact)
    assert np.abs(rounded["w"] - exact["w"]).max() <= np.abs(exact["w"]).max() / (250 if name == "int8" else 1000)
    np.testing.assert_equal(codec.encode_model(rounded)[0], rounded)
    assert rounded["count"] == 7


def test_an_update_is_as_precise_as_its_step_and_not_as_its_model():
    codec, base, trained = load_uplink("int8"), build_model(0), build_model(0)
    trained["w"] = base["w"] + build_model(1, scale=1e-3)["w"]
    received = codec.decode_update(codec.encode_update(trained, base, {})[0], base)
    assert np.abs(received["w"] - trained["w"]).max() < 2e-5


def test_float16_overflow_is_an_error():
    assert send_step(load_uplink("float16"), [-65504])[0] == [-65504]
    with pytest.raises(CodecError, match='"w" reaches 70000'):
        send_step(load_uplink("float16"), [1, -7e4])


@pytest.mark.parametrize("name", ["float16", "int8", "top-k", "qsgd"])
def test_integers_and_masks_with_infinity_bypass_the_codec(name):
    codec, base = load_uplink(name), {"mask": np.float32([0.1, -np.inf]), "count": np.array(1), "w": np.ones(1)}
    trained = base | {"count": np.array(9), "w": np.array([3.0])}
    received = codec.decode_update(codec.encode_update(trained, base, {})[0], base)
    assert received.pop("w") == pytest.approx(3, abs=1e-3)
    np.testing.assert_equal(received, {"mask": base["mask"], "count": 9})


def test_top_k_carries_its_residual():
    codec = load_uplink("top-k", fraction=0.5)
    first, _, state = send_step(codec, [1, -5, 2, 4])
    second, _, next_state = send_step(codec, [1, 1.5, 1, 0], state)
    assert (first, second) == ([0, -5, 0, 4], [2, 0, 3, 0])
    assert (state["residual"].tolist(), next_state["residual"].tolist()) == ([1, 0, 2, 0], [0, 1.5, 0, 0])


def test_top_k_breaks_ties_by_index_and_has_no_state_without_error_feedback():
    step, _, state = send_step(load_uplink("top-k", fraction=0.5, error_feedback=False), [1, -1, 1, 2])
    assert (step, state) == ([1, 0, 0, 2], {})


def test_qsgd_keeps_values_that_are_on_its_levels():
    for rng_key in range(20):
        assert send_step(load_uplink("qsgd", levels=3, norm="max"), [0, 2, 2, 4], rng_key=rng_key)[0] == [0, 2, 2, 4]
        assert send_step(load_uplink("qsgd", levels=6), [3, 0, -4], rng_key=rng_key)[0] == [3, 0, -4]
    assert send_step(load_uplink("qsgd"), [0, 0])[0] == [0, 0]


@pytest.mark.parametrize(("norm", "scale"), [("l2", 13), ("max", 12)])
def test_qsgd_is_unbiased(norm, scale):
    values, sample_count = np.array([3, -4, 0, 12]), 40_000
    codec = load_uplink("qsgd", levels=2, norm=norm, bucket_size=4)
    samples = np.reshape(send_step(codec, np.tile(values, sample_count))[0], (-1, 4))
    assert set(samples.ravel()) == {-scale, 0, scale}
    variance = np.abs(values) * (scale - np.abs(values))
    assert np.all(np.abs(samples.mean(axis=0) - values) <= 4 * np.sqrt(variance / sample_count))


def test_a_stochastic_download_is_a_function_of_the_model():
    codec = load_uplink("qsgd")
    np.testing.assert_equal(codec.encode_model(build_model(0)), codec.encode_model(build_model(0)))


class Identity:
    def encode(self, arrays, state, rng):
        return arrays

    def decode(self, encoded, template):
        return encoded


def build_custom_codec(**methods):
    return LinkCodec(name="mine", codec=type("Custom", (Identity,), methods)())


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"encode": lambda *_: b"bytes"}, "must be a dict of NumPy arrays, but is a bytes"),
        ({"encode": lambda *_: {"w": [1]}}, "but 'w' does not"),
        ({"encode": lambda *_: {}}, "0 bytes"),
        ({"encode": lambda self, arrays, state, rng: state.update(count=1) or arrays}, "state must map"),
        ({"encode": lambda *_: 1 / 0}, 'encode of "mine" failed: ZeroDivisionError'),
        ({"decode": lambda *_: {}}, '"w" is missing'),
        ({"decode": lambda *_: {"w": np.zeros(3)}}, r"has shape \(3,\)"),
        ({"decode": lambda *_: {"w": np.array([0, np.nan])}}, "NaN"),
        ({"decode": lambda *_: {"w": np.array([0, 1e300])}}, "infinity"),
    ],
)
def test_invalid_results_are_refused(methods, message):
    with pytest.raises(CodecError, match=message):
        send_step(build_custom_codec(**methods), [1, 2])


def test_a_codec_changes_only_copies_and_has_no_state_on_the_downlink():
    def encode(self, arrays, state, rng):
        arrays["w"] += state.setdefault("w", np.ones(2))
        state["w"] += 1
        return arrays

    codec, state, model = build_custom_codec(encode=encode), {"w": np.zeros(2)}, {"w": np.zeros(2)}
    assert send_step(codec, [1, 2], state)[2]["w"].tolist() == [1, 1]
    with pytest.raises(CodecError, match="cannot encode the downlink: it keeps state"):
        codec.encode_model(model)
    assert state["w"].tolist() == model["w"].tolist() == [0, 0]


def test_a_codecs_own_estimate_replaces_the_probes():
    codec = build_custom_codec(estimate_bytes=lambda self, template: template["w"].size / 2)
    assert codec.estimate_update_bytes({"w": np.zeros(100), "count": np.array(0)}) == 50 + 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"codec": "top-k"}, "links.codec: .* most of its weights to zero; name it in links.uplink_codec"),
        ({"downlink_codec": "top-k"}, "links.downlink_codec: .* cannot encode the downlink"),
        ({"codec": "qsgd", "codec_options": {"level": 4}}, 'did you mean "levels"'),
        ({"codec": "qsgd", "codec_options": {"levels": 1}}, "links.codec_options.levels: should be greater"),
        ({"codec": "qsgd", "codec_options": {"norm": "l1"}}, "should be 'l2' or 'max'"),
        ({"codec_options": {"levels": 4}}, '"float32" has no options'),
        ({"codec": "math:sqrt"}, r"must be a class with the methods encode\(arrays, state, rng\) and decode"),
        ({"codec": "json:JSONEncoder"}, r"lacks the method encode\(arrays, state, rng\)"),
    ],
)
def test_a_wrong_codec_is_refused_with_the_reason(settings, message):
    with pytest.raises(InputError, match=message):
        load_codecs(CodecSettings(**settings), ".", 0)
