import e2b


def test_a_secret_is_made_rotated_and_destroyed(environment):
    made = e2b.Secret.create("Python-Key", "first", metadata={"owner": "me"})
    updated = e2b.Secret.update(made.secret_id, "second")
    assert (updated.name, updated.version, updated.metadata) == ("python-key", 2, {"owner": "me"})
    assert e2b.Secret.list().next_items() == [updated]
    assert e2b.Secret.destroy("python-key") is True
    assert e2b.Secret.exists("python-key") is False


def test_network_options_come_back_and_are_replaced(create):
    rules = {"a.test": [{"transform": {"headers": {"X-Key": e2b.Secret.fill("key")}}}]}
    network = {"allow_out": ["a.test"], "deny_out": [e2b.ALL_TRAFFIC], "rules": rules}
    sandbox = create(network=network)
    assert network.items() <= sandbox.get_info().network.items()
    sandbox.update_network({"allow_internet_access": False})
    info = sandbox.get_info()
    assert info.allow_internet_access is False
    assert "rules" not in info.network
