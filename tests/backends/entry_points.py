def declare_backends(folder, entry_points):
    """Write what pip would: with `folder` on Python's path, these names are devices."""
    metadata = folder / "test_plugin-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: test-plugin\nVersion: 1\n")
    lines = [f"{name} = {target}" for name, target in entry_points.items()]
    (metadata / "entry_points.txt").write_text("\n".join(["[minigrad.backends]", *lines]))
