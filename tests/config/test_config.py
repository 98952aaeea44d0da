import pytest

from road_aar.config.loading import load_config
from road_aar.config.video import Config
from road_aar.errors import UserError


def test_the_defaults_are_the_papers():
    config = load_config("x3d_m")
    assert config == Config()
    assert (config.train.epochs, config.train.batch_size, config.train.lr) == (100, 8, 5e-4)
    assert (config.train.weight_decay, config.augment.epochs, config.input.shape) == (0.07, 50, (16, 512, 1536))
    assert not (config.head.factorised_slots or config.head.fourier_positions or config.head.attention_mass)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "train.epoch. Did you mean epochs"),
        ("epochs=3", "unknown key epochs"),
        ("train.epochs=many", "train.epochs"),
        ("train.epochs=0", "train.epochs is 0"),
        ("train.lr=.nan", "train.lr is nan"),
        ("train=3", "train"),
        ("train.epochs", "key=value"),
        ("input.size=256", "input.size"),
        ("input.size=[256]", "input.size"),
        ("input.size=[256,", "not valid YAML"),
        ("train.splits=[test]", "train.splits"),
        ("model.branch=vehicles_single", "Did you mean vehicle_single"),
        ("model.branch=['Z1-Z5:C']", "no activity Z1-Z5:C"),
        ("model.branch=[]", "a branch is"),
    ],
)
def test_a_wrong_setting_is_named(override, message):
    with pytest.raises(UserError, match=message):
        load_config("x3d_m", [override])


def test_a_random_trunk_cannot_be_frozen():
    assert load_config("x3d_m", ["model.weights=random"]).trunk_mode == "trained"
    with pytest.raises(UserError, match="never frozen"):
        load_config("tiny", ["model.trunk=fixed"])


def test_a_branch_can_be_any_list():
    assert load_config("tiny", ["model.branch=[c1-c2:p+, 'Z1-Z4: C']"]).classes == ("Z1-Z4:C", "C1-C2:P+")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes("# café\r\ntrain:\r\n  lr: 1e-3\r\n".encode(encoding))
    assert load_config(str(tmp_path / "c.yaml")).train.lr == 0.001


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# café".encode("cp1252"), "Save it as UTF-8"),
        (b"train: {epochs: 1, epochs: 2}", "duplicate key"),
        (b"train:\n\tepochs: 1", "not valid YAML"),
        (b"- 1", "not a list"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, content, message):
    (tmp_path / "c.yaml").write_bytes(content)
    with pytest.raises(UserError, match=rf"c\.yaml.*{message}"):
        load_config(str(tmp_path / "c.yaml"))


def test_no_break_spaces_from_a_web_page_are_spaces(tmp_path):
    (tmp_path / "c.yaml").write_text("train:\n  lr: 1e-3\ninput: {size: [32, 96]}".replace(" ", "\xa0"), "utf-8")
    assert load_config(str(tmp_path / "c.yaml")) == load_config("x3d_m", ["train.lr=1e-3", "input.size=[32,96]"])
