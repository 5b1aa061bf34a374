import numpy as np
import pytest

from motorcade.client.supervised.datasets import load_dataset
from motorcade.sim.core.exceptions import InputError

IMAGES = np.random.default_rng(0).integers(256, size=(30, 4, 4), dtype=np.uint8)
LABELS = np.arange(30) % 3
# The class, the NIST series, the writer, the digit's index, the NIST class code, the global index, and two zeros.
QMNIST_LABELS = np.column_stack(
    [LABELS, [4] * 30, [2100] * 30, range(30), LABELS + 48, range(9000, 9030), [[0, 0]] * 30]
)


def read_labels(directory, labels):
    np.savez(directory / "data.npz", x_train=IMAGES, y_train=labels, x_test=IMAGES, y_test=labels)
    return load_dataset(str(directory / "data.npz")).y_train


@pytest.mark.parametrize(
    "labels", [LABELS[None], LABELS[:, None], np.eye(3, dtype=bool)[LABELS], np.eye(3)[LABELS] * 0.7 + 0.1]
)
def test_vectors_and_one_hot_matrices_give_the_classes(tmp_path, labels):
    assert np.array_equal(read_labels(tmp_path, labels), LABELS)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(QMNIST_LABELS, "not one-hot"), (1 - np.eye(3)[LABELS], "not one-hot"), (LABELS * 0, "two classes at least")],
)
def test_other_labels_are_refused(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path, labels)


def test_qmnist_files_give_their_first_column(tmp_path):
    for part in ("train", "test"):
        for name, code, array in (
            ("images-idx3-ubyte", 8, IMAGES),
            ("labels-idx2-int", 12, QMNIST_LABELS.astype(">i4")),
        ):
            header = bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (tmp_path / f"qmnist-{part}-{name}").write_bytes(header + array.tobytes())
    images = load_dataset(str(tmp_path))
    assert (images.class_count, images.y_test.tolist()) == (3, LABELS.tolist())
