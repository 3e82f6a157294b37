import pytest

from minigrad.extras import require


def test_a_missing_package_is_named_with_its_install_command():
    with pytest.raises(ImportError, match="pip install not-there"):
        require("not_there.part", "not-there")


def test_a_package_that_lacks_a_dependency_is_not_called_missing(tmp_path, monkeypatch):
    (tmp_path / "half_there.py").write_text("import its_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="No module named 'its_dependency'"):
        require("half_there", "half-there")
