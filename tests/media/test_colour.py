import av
import numpy as np
import pytest

from avforensics.media.clip import View
from avforensics.media.decode import read_clip

SKIN = np.array([200, 150, 120]) / 255


def y_cb_cr(rgb):
    luma = rgb @ [0.2627, 0.678, 0.0593]
    return [luma, (rgb[2] - luma) / 1.8814, (rgb[0] - luma) / 1.4746]


def y_cg_co(rgb):
    return np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) @ rgb / 4


def i_ct_cp(rgb):
    """BT.2100, with a plain power for the transfer curve."""
    lms = (np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) @ rgb**2.4 / 4096) ** (1 / 2.4)
    return np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) @ lms / 4096


@pytest.mark.parametrize(("matrix", "planes_of"), [(8, y_cg_co), (10, y_cb_cr), (13, y_cb_cr), (14, i_ct_cp)])
def test_a_colour_matrix_that_swscale_lacks_is_decoded(tmp_path, matrix, planes_of):
    values = np.round(np.multiply(planes_of(SKIN), [219, 224, 224]) + np.array([16, 128, 128]))
    planes = np.broadcast_to(values[:, None, None], (3, 32, 32)).astype(np.uint8, order="C")
    with av.open(str(tmp_path / "a.mp4"), "w") as file:
        stream = file.add_stream("libx264", 25, width=32, height=32, pix_fmt="yuv444p", options={"crf": "1"})
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
        stream.codec_context.colorspace = frame.colorspace = matrix
        file.mux(stream.encode(frame) + stream.encode(None))
    with av.open(str(tmp_path / "a.mp4")) as file:
        assert next(file.decode(video=0)).colorspace == matrix
    np.testing.assert_allclose(read_clip(tmp_path / "a.mp4").frames[0, 9, 9], 255 * SKIN, atol=6)
    np.testing.assert_allclose(read_clip(tmp_path / "a.mp4", View(4, 4, grey=True)).frames, 160, atol=6)
