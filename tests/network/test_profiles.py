"""Profiles as decisions and as settings. No connection is made here."""

import random
from ipaddress import IPv4Address, ip_address

import pytest

from agentfense_policies.hosts import Target, is_public, plain_address
from agentfense_proto.errors import InvalidConfigurationError
from agentfense_server.config_sources import load_config
from agentfense_server.network_settings import Profile
from agentfense_server.sandboxes.networks import Networks


def verdict(target, **lists):
    refusal = Profile.model_validate(lists).loaded("p").refusal_of(Target.parse(target))
    return "allow" if refusal is None else "ask" if refusal.can_be_granted else "deny"


@pytest.mark.parametrize(
    ("entry", "allowed", "denied"),
    [
        (
            "Example.com.",
            "example.com:80 EXAMPLE.com.:443",
            "example.com:22 a.example.com:80 aexample.com:80",
        ),
        ("*.example.com", "a.example.com:80 a.b.example.com:443", "example.com:80 badexample.com:80"),
        ("example.com:22", "example.com:22", "example.com:443"),
        ("bücher.example:*", "xn--bcher-kva.example:1", "bucher.example:1"),
        (
            "10.0.0.0/8:5432",
            "10.9.9.9:5432 [::ffff:10.0.0.1]:5432",
            "11.0.0.1:5432 10.0.0.1:80 ten.example:5432",
        ),
        ("[fd00::/8]", "[fd00::1]:443", "[fe00::1]:443 10.0.0.1:443"),
        ("*", "example.com:22 1.1.1.1:53", "127.0.0.1:80 [::1]:80 169.254.169.254:80 0.0.0.0:80"),
    ],
)
def test_what_an_entry_covers(entry, allowed, denied):
    assert {verdict(each, allow=[entry]) for each in allowed.split()} == {"allow"}
    assert {verdict(each, allow=[entry]) for each in denied.split()} == {"deny"}


def test_the_more_exact_entry_decides_between_allow_and_ask():
    assert verdict("a.example:80", allow=["*"], ask=["a.example"]) == "ask"
    assert verdict("a.example:80", allow=["a.example"], ask=["*.example"]) == "allow"
    assert verdict("a.example:80", allow=["a.example"], ask=["a.example"]) == "ask"


@pytest.mark.parametrize(
    "written",
    [
        "2130706433:80",
        "127.1:80",
        "0x7f.1:80",
        "017.0.0.1:80",
        "a:0",
        "a:65536",
        "a",
        "u@a:80",
        "[fe80::1%lo]:80",
        "a\n:80",
        "a..b:80",
    ],
)
def test_other_spellings_of_a_target_are_refused(written):
    with pytest.raises(ValueError, match=r"host|port"):
        Target.parse(written)


@pytest.mark.parametrize("seed", range(5))
def test_no_ipv6_form_makes_a_private_address_public(seed):
    rng = random.Random(seed)
    for start in (0, 10, 127, 224, 240, 0xA9FE, 0xAC10, 0xC0A8, 0x6440):
        size = 1 if start < 256 else 2
        inner = IPv4Address(start.to_bytes(size) + rng.randbytes(4 - size))
        six_to_four = ip_address(b"\x20\x02" + inner.packed + bytes(10))
        for form in (inner, f"::ffff:{inner}", f"::{inner}", f"64:ff9b::{inner}", six_to_four):
            assert not is_public(plain_address(str(form))), form
    assert all(is_public(plain_address(each)) for each in ("1.1.1.1", "::ffff:1.1.1.1", "2606:4700::1"))


def test_this_hosts_own_public_address_is_not_the_public_internet():
    profile, target = Profile.model_validate({"allow": "*"}).loaded("p"), Target("a.example", 22)
    assert profile.refusal_of_address(target, ip_address("1.1.1.1"), is_own=False) is None
    assert profile.refusal_of_address(target, ip_address("1.1.1.1"), is_own=True).entry == "1.1.1.1:22"


def test_an_address_is_asked_about_or_denied_by_whatever_name_it_is_reached():
    profile = Profile.model_validate({"allow": "*", "ask": "1.1.1.0/24:*"}).loaded("p")
    target, asked, own = Target("a.example", 22), ip_address("1.1.1.1"), ip_address("1.0.0.1")
    assert profile.refusal_of_address(target, asked, is_own=False).can_be_granted
    granted = profile.with_granted(["1.1.1.1:22", "1.0.0.1:22"])
    assert granted.refusal_of_address(target, asked, is_own=False) is None
    assert not granted.refusal_of_address(target, own, is_own=True).can_be_granted


def test_a_route_covers_every_port_of_its_hosts():
    profile = Profile.model_validate({"routes": [{"hosts": ["*.corp"], "via": "http://p:3128"}]}).loaded("p")
    assert profile.route_for(Target("a.corp", 22)).proxy == ("p", 3128)
    assert profile.route_for(Target("a.example", 22)) is None


def networks(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    return Networks(load_config(tmp_path / "c.yaml", {}, {}))


def test_enable_networking_selects_the_public_internet(tmp_path):
    enabled = "runtime: {docker: {enable_networking: true}}\n"
    assert networks(tmp_path, enabled).choose("t", None) == "public"
    assert networks(tmp_path, enabled).profile("t", "public").allow == (("*", ()),)
    assert networks(tmp_path, enabled + "network: {default_profile: none}").choose("t", None) == "none"
    assert networks(tmp_path, enabled + "tenants: {network_profiles: []}").choose("t", None) == "none"
    with pytest.raises(InvalidConfigurationError, match="no network profile 'public'"):
        networks(tmp_path, "").choose("t", "public")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("network: {default_profile: x}", "has no 'x'"),
        ("tenants: {network_profiles: [x]}", "has no 'x'"),
        ("tenants: {network_profiles: }", "blank"),
        ("network: {profiles: {none: {}}}", "cannot define 'none'"),
        ("network: {profiles: {p: {allow: ['https://a.example/']}}}", "p.allow.0"),
        ("network: {profiles: {p: {allow: ['a*.example']}}}", "p.allow.0"),
        ("network: {profiles: {p: {routes: [{via: 'socks5://u:hunter2@p'}]}}}", "not a URL"),
        ("network: {profiles: {p: {credentials: [{host: '*', value: hunter2}]}}}", "every host"),
        ("network: {profiles: {p: {credentials: [{host: a, value_env: UNSET}]}}}", "UNSET is empty"),
        ('network: {profiles: {p: {credentials: [{host: a, value: "hunter2\\nX: y"}]}}}', "one line"),
    ],
)
def test_bad_settings_are_named_without_their_secrets(tmp_path, text, named):
    with pytest.raises(InvalidConfigurationError, match=named) as caught:
        networks(tmp_path, text)
    assert "hunter2" not in str(caught.value)


def test_a_credential_file_as_people_save_it(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfabc\r\n")
    text = f"network: {{profiles: {{p: {{credentials: [{{host: a, prefix: Bearer, value_file: {tmp_path}/token}}]}}}}}}"
    assert networks(tmp_path, text).profile("t", "p").credentials[0].value == b"Bearer abc"
