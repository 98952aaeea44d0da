import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import timm
import torch

from road_aar.errors import UserError
from road_aar.models.backbones import build_backbone
from road_aar.storage import hub
from tools.generated import transformer_state


class Gate(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.end_headers()


def test_a_gated_repository_says_what_to_do(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Gate) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub, "hf_hub_download", partial(hub.hf_hub_download, endpoint=endpoint, token=False))
        with pytest.raises(
            UserError, match=r"is gated\. Accept its terms at https://huggingface\.co/a/b, run `hf auth"
        ):
            hub.hub_file("a/b", "weights.pth")
        server.shutdown()


def test_every_members_weights_are_found_before_the_first_step(refused, scenes, kinetics_file, tmp_path):
    words = ["run", "paper", "--data", scenes, "--out", tmp_path, f"x3d.model.weights={kinetics_file}"]
    for more in ([], ["--dry-run"]):
        assert "pass internvideo.model.weights=FILE" in refused(*words, *more)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("value", [None, torch.zeros(384)])
def test_a_missing_or_misshapen_transformer_key_is_named(tmp_path, value):
    backbone = build_backbone("internvideo2_s", (2, 28, 28))
    state = transformer_state("internvideo2_s")
    torch.save({key: tensor.bfloat16() for key, tensor in state.items()}, tmp_path / "w.bin")
    backbone.load_published(tmp_path / "w.bin")
    torch.save(state | {"blocks.7.attn.qkv.weight": value}, tmp_path / "w.bin")
    with pytest.raises(UserError, match=r"blocks\.7\.attn\.qkv\.weight"):
        backbone.load_published(tmp_path / "w.bin")


@pytest.mark.downloads
def test_real_resnet_weights_give_timms_features():
    backbone = build_backbone("timm:resnet18.a1_in1k", (1, 64, 96)).eval()
    try:
        path = backbone.published_weights()
    except UserError as error:
        pytest.skip(str(error))
    backbone.load_published(path)
    image = torch.randn(1, 3, 64, 96)
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().forward_features(image)
    torch.testing.assert_close(backbone.stages(image[:, :, None])[:, :, 0], expected, atol=1e-4, rtol=1e-4)
