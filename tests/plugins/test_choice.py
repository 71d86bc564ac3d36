"""Which library is chosen, with which options, and what is said when something is missing."""

import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from plugins import fakes
from torch_lazuli.doctor import inventory
from torch_xla import _lazuli
from torch_xla._internal import place, plugin, tpu
from torch_xla._internal.hardware import tpu as tpu_hardware
from torch_xla.experimental import plugins

CLASS = """
import os
from torch_xla.experimental import plugins

class Plugin(plugins.DevicePlugin):
    def library_path(self):
        return "libabacus.so"

    def physical_chip_count(self):
        return 3

    def configure_single_process(self):
        os.environ["ROD"] = "only"

    def configure_multiprocess(self, local_rank, local_world_size):
        os.environ["ROD"] = f"{local_rank} of {local_world_size}"

    def client_create_options(self):
        return {"rod": os.environ.get("ROD"), "beads": [2, 5]}
"""


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """The only folder with packages, in a process that has set nothing and has no TPU."""
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(plugin, "_registered", {})
    monkeypatch.setattr(tpu_hardware, "_PCI_DEVICES", tmp_path / "bus")
    monkeypatch.setattr(_lazuli, "is_started", lambda: False)
    with mock.patch.dict(os.environ, clear=True), mock.patch.dict(sys.modules):
        for name in ("nvidia", "xla_plugins"):
            sys.modules.pop(name, None)
        yield tmp_path


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return fakes.make_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def cuda(site, driver):
    os.environ.update(driver, PJRT_DEVICE="CUDA")
    fakes.install_cuda_libraries(site, 13, Path(driver["FAKE_DRIVER"]))
    return fakes.install_for_jax(site, "xla_cuda13")


def prepare(**variables):
    with mock.patch.dict(os.environ, variables):
        return plugin.prepare()


def be_replica(rank, size, local_size):
    here = place.Place(rank, size, rank % local_size, local_size, rank // local_size)
    os.environ.update(here.variables())


def plug_in_tpus(site, count, device="0x005e", subsystem="0x0000"):
    facts = {"vendor": "0x1ae0\n", "device": f"{device}\n", "subsystem_device": f"{subsystem}\n"}
    for index in range(count):
        fakes.write(site / f"bus/{index}", facts)
    fakes.write(site / "bus/network", {"vendor": "0x1ae0\n", "device": "0x0042\n"})
    fakes.write(site, {"libtpu/__init__.py": "raise SystemExit", "libtpu/libtpu.so": "A fake."})
    os.environ["PJRT_DEVICE"] = "TPU"


@pytest.mark.parametrize(
    "name, kind",
    [
        ("", "CPU"),
        ("cpu", "CPU"),
        ("CPU_C_API", "CPU"),
        ("CUDA12", "CUDA"),
        ("xla_cuda13_pjrt", "CUDA"),
        ("pjrt_plugin_tt", "TT"),
        ("GAUDI2", "GAUDI2"),
        ("XLA", "XLA"),
    ],
)
def test_the_device_type_of_a_name(name, kind):
    os.environ["PJRT_DEVICE"] = name
    assert plugin.device_type() == kind


def test_the_cpu_is_the_default_whatever_is_installed(site):
    fakes.install_for_jax(site, "xla_cuda13")
    package = {"xla_plugins/xla_cpu_pjrt/cpu.so": "GetPjrtApi"}
    fakes.install(site, "cpu", "xla_plugins", "xla_cpu_pjrt = xla_plugins.xla_cpu_pjrt", package)
    os.environ["CPU_NUM_DEVICES"] = "4"
    assert prepare()[:2] == (str(site / next(iter(package))), {"cpu_device_count": 4})
    assert (plugin.expected_device_count(), plugin.default_replica_count()) == (4, 4)
    be_replica(1, 4, 4)
    assert prepare().options == {"cpu_device_count": 1}
    assert (plugin.expected_device_count(), plugin.joins_replicas()) == (1, False)


def test_a_path_outranks_a_package_and_the_name_decides_the_options(site):
    fakes.install_for_jax(site, "metal_plugin")
    fakes.write(site, {"own.so": ""})
    os.environ["PJRT_LIBRARY_PATH"] = path = str(site / "own.so")
    assert prepare()[:2] == (path, {"cpu_device_count": 1})
    assert "set PJRT_DEVICE" in prepare().advice
    assert prepare(PJRT_DEVICE="LIBRARY")[:2] == prepare(PJRT_DEVICE="METAL")[:2] == (path, {})


def test_a_package_for_jax_is_found_without_importing_it(site):
    library = fakes.install_for_jax(site, "metal_plugin")
    others = {"glue.abi3.so": "GetPjrtApi", "lib/helper.so": "No plugin.", "empty.so": ""}
    fakes.write(Path(library).parent, others)
    for name in ("METAL", "metal_plugin"):
        assert prepare(PJRT_DEVICE=name)[:2] == (library, {})
    be_replica(2, 4, 2)
    assert prepare(PJRT_DEVICE="METAL").options == {"node_id": 2, "num_nodes": 4}
    assert "jax_plugins" not in sys.modules


def test_an_entry_point_may_name_a_module_beside_the_library(site):
    files = {"abacus/__init__.py": "raise SystemExit", "abacus/jax.py": ""}
    fakes.install(site, "abacus", "jax_plugins", "abacus = abacus.jax", files)
    with pytest.raises(RuntimeError, match="pip install --force-reinstall abacus"):
        prepare(PJRT_DEVICE="ABACUS")
    fakes.write(site, {"abacus/lib/a.so": "GetPjrtApi"})
    assert prepare(PJRT_DEVICE="ABACUS").path == str(site / "abacus/lib/a.so")
    fakes.write(site, {"abacus/b.so": "GetPjrtApi"})
    with pytest.raises(RuntimeError, match=r"several .* PJRT_LIBRARY_PATH .*b\.so, .*a\.so"):
        prepare(PJRT_DEVICE="ABACUS")


def test_an_unknown_name_is_told_the_known_ones(site):
    fakes.install_for_jax(site, "metal_plugin")
    with pytest.raises(RuntimeError, match=r"MEDAL names no plugin. .* CPU, CUDA, TPU, METAL,"):
        prepare(PJRT_DEVICE="MEDAL")


def test_a_class_outranks_a_package_and_is_asked_everything(site):
    fakes.install_for_jax(site, "abacus")
    fakes.install(site, "abacus", "torch_xla.plugins", "abacus = rods:Plugin", {"rods.py": CLASS})
    os.environ["PJRT_DEVICE"] = "ABACUS"
    assert prepare()[:2] == ("libabacus.so", {"beads": [2, 5]})
    assert plugins.using_dynamic_plugins() and plugins.default() is plugins.default()
    assert (plugin.default_replica_count(), plugin.expected_device_count()) == (3, None)
    plugin.confine_to_one_device()
    assert prepare().options["rod"] == "only"
    be_replica(5, 6, 3)
    assert prepare().options["rod"] == "2 of 3"
    assert plugin.joins_replicas()


def test_a_broken_class_is_named_and_harms_no_other(site):
    entries = "gone = missing:Plugin\nplain = builtins:object"
    fakes.install(site, "broken", "torch_xla.plugins", entries, {})
    library = fakes.install_for_jax(site, "sound")
    with pytest.raises(RuntimeError, match=r"missing:Plugin of broken .*ModuleNotFoundError"):
        prepare(PJRT_DEVICE="GONE")
    with pytest.raises(RuntimeError, match="builtins:object of broken is not a DevicePlugin"):
        prepare(PJRT_DEVICE="PLAIN")
    assert prepare(PJRT_DEVICE="SOUND").path == library


def test_a_registered_plugin_is_checked(site, monkeypatch):
    class Plugin(plugins.DevicePlugin):
        def client_create_options(self):
            return {"sizes": [1.5]}

    fakes.install_for_jax(site, "my_chip")
    os.environ["PJRT_DEVICE"] = "MY_CHIP"
    with pytest.raises(TypeError, match="an instance of DevicePlugin"):
        plugins.register_plugin("my_chip", Plugin)
    plugins.register_plugin("my_chip", Plugin())
    with pytest.raises(NotImplementedError, match="Plugin does not define library_path"):
        prepare()
    with pytest.raises(TypeError, match=r"'sizes' as \[1.5\]"):
        prepare(PJRT_LIBRARY_PATH=__file__)
    monkeypatch.setattr(_lazuli, "is_started", lambda: True)
    with pytest.raises(RuntimeError, match="already in use"):
        plugins.register_plugin("MY_CHIP", Plugin())


def test_cuda_takes_the_newest_plugin_unless_one_is_named(site, cuda, driver):
    older = fakes.install_for_jax(site, "xla_cuda12")
    (site / "nvidia/cudnn/lib/libcudnn.so.9").unlink()
    fakes.install_cuda_libraries(site, 12, Path(driver["FAKE_DRIVER"]))
    assert prepare()[:2] == (cuda, {})
    assert prepare(PJRT_DEVICE="CUDA12", FAKE_VERSION="12040").path == older
    with pytest.raises(RuntimeError, match=r"not installed. Run `pip install \"jax-cuda14-plugin"):
        prepare(PJRT_DEVICE="CUDA14")


def test_cuda_options(cuda):
    assert plugin.default_replica_count() == tpu.num_available_devices() == 2
    be_replica(3, 4, 2)
    assert prepare(
        PJRT_ALLOCATOR_CUDA_ASYNC="1",
        PJRT_ALLOCATOR_PREALLOCATE="false",
        PJRT_ALLOCATOR_FRACTION="1",
    ).options == {
        "node_id": 3,
        "num_nodes": 4,
        "visible_devices": [1],
        "allocator": "cuda_async",
        "preallocate": False,
        "memory_fraction": 1.0,
    }
    os.environ["GPU_NUM_DEVICES"] = "1"
    assert plugin.default_replica_count() == 1
    os.environ["GPU_NUM_DEVICES"] = "3"
    with pytest.raises(RuntimeError, match="GPU_NUM_DEVICES=3, but the driver shows 2"):
        plugin.default_replica_count()


@pytest.mark.parametrize(
    "variables, message",
    [
        (
            {"FAKE_STATUS": "100", "CUDA_VISIBLE_DEVICES": ""},
            'no GPU, with CUDA_VISIBLE_DEVICES=""',
        ),
        ({"FAKE_STATUS": "803"}, "fails with CUDA error 803"),
        ({"FAKE_VERSION": "12040"}, "needs CUDA 13, .* only CUDA 12.*PJRT_DEVICE=CUDA12"),
        ({"RANK": "2", "WORLD_SIZE": "3"}, "3 replicas needs a GPU of its own"),
        ({"PJRT_ALLOCATOR_FRACTION": "75"}, "PJRT_ALLOCATOR_FRACTION=75 is not"),
        ({"PJRT_ALLOCATOR_FRACTION": "half"}, "PJRT_ALLOCATOR_FRACTION=half is not"),
    ],
)
def test_what_cuda_lacks_is_named(cuda, variables, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        prepare(**variables)


def test_missing_cuda_libraries_are_named(site, driver):
    fakes.install_for_jax(site, "xla_cuda99")
    with pytest.raises(
        RuntimeError, match=r"needs libcudart.so.99, .*jax-cuda99-plugin\[with-cuda"
    ):
        prepare(**driver | {"FAKE_VERSION": "99000"}, PJRT_DEVICE="CUDA")


def test_a_missing_driver_is_named_and_lightning_sees_no_device(cuda, site):
    fakes.write(site, {"libcuda.so.1": "Found before a real driver, and not loadable."})
    os.environ["LD_LIBRARY_PATH"] = f"{site}:{os.environ['LD_LIBRARY_PATH']}"
    with pytest.raises(RuntimeError, match=r"driver is missing \(.*libcuda.so.1"):
        prepare()
    assert tpu.num_available_devices() == 0


def test_libtpu_is_refused_without_a_tpu_however_it_is_named(site):
    plug_in_tpus(site, 0)
    fakes.write(site, {"link.so": site / "libtpu/libtpu.so"})
    for variables in (
        {},
        {"PJRT_DEVICE": "TPU_C_API", "TPU_LIBRARY_PATH": __file__},
        {"PJRT_DEVICE": "CPU", "PJRT_LIBRARY_PATH": str(site / "libtpu/libtpu.so")},
        {"PJRT_DEVICE": "LIBRARY", "PJRT_LIBRARY_PATH": str(site / "link.so")},
    ):
        with pytest.raises(RuntimeError, match="no TPU on this machine's PCI bus"):
            prepare(**variables)
    assert (tpu.num_available_chips(), tpu.num_available_devices()) == (0, 0)
    with pytest.raises(OSError, match="no TPU"):
        tpu.version()


@pytest.mark.parametrize(
    "device, subsystem, count, version, grid",
    [
        ("0x0027", "0x004e", 4, 2, "2,2,1"),
        ("0x005e", "0x0000", 4, 4, "2,2,1"),
        ("0x006f", "0x0000", 8, 6, "2,4,1"),
        ("0x0076", "0x0000", 8, 7, "2,2,1,2"),
    ],
)
def test_a_replica_gets_one_chip_of_its_host(site, device, subsystem, count, version, grid):
    plug_in_tpus(site, count, device, subsystem)
    assert (tpu.num_available_chips(), tpu.num_available_devices()) == (count, count)
    assert tpu.version() == version
    be_replica(1, count, count)
    assert plugin.prepare()[:2] == (str(site / "libtpu/libtpu.so"), {})
    assert os.environ["TPU_PROCESS_BOUNDS"] == grid
    assert (os.environ["TPU_VISIBLE_CHIPS"], os.environ["TPU_PROCESS_PORT"]) == ("1", "8477")
    assert os.environ["TPU_PROCESS_ADDRESSES"].split(",")[1] == "localhost:8477"


def test_several_tpu_hosts_must_be_described(site):
    plug_in_tpus(site, 4)
    be_replica(6, 8, 4)
    with pytest.raises(RuntimeError, match=r"2 hosts. Name them in TPU_WORKER_HOSTNAMES"):
        prepare()
    os.environ["TPU_WORKER_HOSTNAMES"] = "a,b"
    with pytest.raises(RuntimeError, match="2 x 2 x 1, but there are 8 replicas"):
        prepare()
    with pytest.raises(ValueError, match="TPU_HOST_BOUNDS=2 is not a grid"):
        prepare(TPU_HOST_BOUNDS="2")
    with pytest.raises(RuntimeError, match="8 replicas needs a TPU chip of its own"):
        prepare(LOCAL_WORLD_SIZE="8")
    os.environ.update(TPU_HOST_BOUNDS="1,1,2", TPU_LIBRARY_PATH=__file__)
    assert plugin.prepare().path == __file__
    assert (os.environ["TPU_PROCESS_BOUNDS"], os.environ["CLOUD_TPU_TASK_ID"]) == ("2,2,2", "6")
    assert os.environ["TPU_PROCESS_ADDRESSES"].split(",")[6] == "b:8478"


def test_a_missing_libtpu_says_what_to_install(site):
    plug_in_tpus(site, 1)
    (site / "libtpu/libtpu.so").unlink()
    with pytest.raises(RuntimeError, match="pip install libtpu"):
        prepare()


def test_doctor_lists_the_plugins_with_their_names(site):
    plug_in_tpus(site, 0)
    fakes.install_for_jax(site, "xla_cuda13")
    fakes.install_for_jax(site, "hollow", library="")
    fakes.install(site, "rods", "torch_xla.plugins", "abacus = missing:Plugin", {})
    found = inventory.plugins()
    assert found.pop("hollow").endswith("or set PJRT_LIBRARY_PATH to the plugin's shared library.")
    assert found == {
        "abacus": "rods 1.0, for PJRT_DEVICE=ABACUS",
        "xla_cuda13": "jax-xla_cuda13 1.0, for PJRT_DEVICE=CUDA13",
        "libtpu": "libtpu (no version), for PJRT_DEVICE=TPU",
    }
