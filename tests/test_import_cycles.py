"""The layers are import-linter's to guard. This guards the modules within each."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("haulage", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    ordered = list(TopologicalSorter(imports).static_order())  # a CycleError names the modules
    assert set(ordered) == graph.modules
