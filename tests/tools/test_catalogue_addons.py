from tools.catalogue import exports


def test_a_few_symbols_stand_for_all_the_series_that_lack_one(monkeypatch):
    exported = {"1.0": {"a"}, "1.1": {"a", "b"}, "1.2": {"a", "b", "c"}, "1.3": {"b", "c"}}
    monkeypatch.setattr(exports, "_exports", lambda _framework, _index: exported)
    loads_with, missing = exports.compare({"a", "b", "c", "of_another_library"}, "torch", "")
    assert loads_with == ["1.2"]
    assert missing == {"c": ["1.0", "1.1"], "a": ["1.3"]}
