from tests.test_package import build_import_graph

LAYERS = {"tables": 0, "formats": 1, "feeds": 2}


def test_reader_packages_import_only_from_lower_layers():
    edges = {
        (path.parent.name, imported_path.parent.name)
        for path, imported_paths in build_import_graph().items()
        for imported_path in imported_paths
        if path.parts[0] == imported_path.parts[0] == "replay"
    }
    upward_edges = {
        (source, target) for source, target in edges if LAYERS.get(target, -1) > LAYERS.get(source, len(LAYERS))
    }
    assert ("feeds", "tables") in edges and not upward_edges
