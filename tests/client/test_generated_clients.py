def test_no_optional_field_of_a_request_has_a_default_in_the_schema(api):
    """openapi-typescript makes such a field required, and then `{plan}` does not compile as a dispatch."""
    schemas = api.get("/openapi.json")["components"]["schemas"]
    fields = {(name, field): about for name in schemas for field, about in schemas[name].get("properties", {}).items()}
    assert [place for place, about in fields.items() if "default" in about] == []
    assert "required" not in schemas["Dispatch"] and "Default: `1`" in fields["Dispatch", "limit"]["description"]
