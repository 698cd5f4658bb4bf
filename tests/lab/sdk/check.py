"""Drives the stand-in's API with Cloudflare's official SDK, which checks every reply against its own types."""

import base64
import json
import os
from contextlib import contextmanager

import cloudflare

URL = os.environ["CLOUDFLARE_BASE_URL"]


def client(token=None):
    return cloudflare.Cloudflare(base_url=URL, api_token=token, max_retries=0, _strict_response_validation=True)


@contextmanager
def refused(status, code):
    try:
        yield
    except cloudflare.APIStatusError as error:
        assert (error.status_code, error.errors[0].code) == (status, code), error
    else:
        raise AssertionError(f"expected {status} with code {code}")


def zones(api, account):
    for number in range(5):
        api.zones.create(account={"id": account}, name=f"zone-{number}.test")
    assert len({zone.id for zone in api.zones.list(per_page=5)}) == 7
    assert api.user.tokens.verify().status == "active"
    with refused(403, 9109):
        client("wrong").zones.list()
    with refused(403, 10000):
        client("zones-only").zero_trust.tunnels.cloudflared.list(account_id=account)


def balancers(api, account):
    zone, balancing = next(iter(api.zones.list(name="example.org"))).id, api.load_balancers
    monitor = balancing.monitors.create(account_id=account, type="https", expected_codes="2xx", header={"Host": ["a"]})
    origins = [{"name": "a", "address": "a.example.net", "weight": 0.5}]
    regions = {"check_regions": ["WEU"]}
    pool = balancing.pools.create(account_id=account, name="a", origins=origins, monitor=monitor.id, extra_body=regions)
    made = balancing.create(zone_id=zone, name="lb.example.org", default_pools=[pool.id], fallback_pool=pool.id)
    assert (made.proxied, made.steering_policy, monitor.interval, pool.origins[0].enabled) == (False, "", 60, True)
    edited = balancing.edit(made.id, zone_id=zone, random_steering={"pool_weights": {pool.id: 0.3}})
    assert edited.default_pools == [pool.id] and [it.id for it in balancing.list(zone_id=zone)] == [made.id]
    assert balancing.pools.health.get(pool.id, account_id=account).pool_id == pool.id
    with refused(400, 1002):
        balancing.pools.delete(pool.id, account_id=account)
    balancing.delete(made.id, zone_id=zone)
    assert balancing.pools.delete(pool.id, account_id=account).id == pool.id


def records(api, _account):
    zone = next(iter(api.zones.list(name="example.com"))).id
    dns = api.dns.records
    made = dns.create(zone_id=zone, type="CNAME", name="App", content="Target.Example.net.", ttl=300, proxied=True)
    assert (made.name, made.content, made.ttl) == ("app.example.com", "target.example.net", 1)
    with refused(400, 81053):
        dns.create(zone_id=zone, type="A", name="app", content="192.0.2.1", ttl=1)
    assert dns.edit(made.id, zone_id=zone, type="CNAME", name="app", ttl=1, comment="note").proxied
    assert not dns.update(made.id, zone_id=zone, type="CNAME", name="app", content="example.net", ttl=60).proxied
    with refused(400, 1004):
        dns.update(made.id, zone_id=zone, type="A", name="app", content="192.0.2.1", ttl=60)
    posts = [
        {"type": "AAAA", "name": "six", "content": "2001:DB8:0::1", "ttl": 1},
        {"type": "TXT", "name": "@", "content": "hello", "ttl": 1},
        {"type": "CAA", "name": "@", "data": {"flags": 0, "tag": "issue", "value": "ca.test"}, "ttl": 1},
    ]
    with refused(400, 81058):
        dns.batch(zone_id=zone, deletes=[{"id": made.id}], posts=[*posts, posts[0]])
    assert [record.id for record in dns.list(zone_id=zone)] == [made.id], "a batch is one transaction"
    batch = dns.batch(zone_id=zone, posts=posts)
    assert [record.content for record in batch.posts] == ["2001:db8::1", "hello", '0 issue "ca.test"']
    assert len(list(dns.list(zone_id=zone, per_page=3))) == 4
    assert dns.delete(made.id, zone_id=zone).id == made.id
    with refused(404, 81044):
        dns.get(made.id, zone_id=zone)


def tunnels(api, account):
    cloudflared, routes = api.zero_trust.tunnels.cloudflared, api.zero_trust.networks.routes
    tunnel = cloudflared.create(account_id=account, name="one", config_src="cloudflare").id
    with refused(409, 1013):
        cloudflared.create(account_id=account, name="one")
    assert cloudflared.edit(tunnel, account_id=account, name="two").name == "two"
    token = json.loads(base64.b64decode(cloudflared.token.get(tunnel, account_id=account)))
    assert (token["a"], token["t"]) == (account, tunnel)
    rules = [{"hostname": "a.example.com", "service": "http://a"}, {"hostname": "", "service": "http_status:404"}]
    with refused(400, 1056):
        cloudflared.configurations.update(tunnel, account_id=account, config={"ingress": rules[:1]})
    assert cloudflared.configurations.update(tunnel, account_id=account, config={"ingress": rules}).version == 1
    assert cloudflared.configurations.get(tunnel, account_id=account).config.ingress[0].service == "http://a"
    assert list(cloudflared.connections.get(tunnel, account_id=account)) == []
    route = routes.create(account_id=account, network="10.1.2.3/16", tunnel_id=tunnel)
    assert routes.edit(route.id, account_id=account, comment="note").comment == "note"
    assert [listed.network for listed in routes.list(account_id=account, tunnel_id=tunnel)] == ["10.1.0.0/16"]
    with refused(400, 1023):
        cloudflared.delete(tunnel, account_id=account)
    routes.delete(route.id, account_id=account)
    cloudflared.connections.delete(tunnel, account_id=account)
    cloudflared.delete(tunnel, account_id=account)
    assert cloudflared.get(tunnel, account_id=account).deleted_at is not None
    assert list(cloudflared.list(account_id=account)) == []


def access(api, account):
    access = api.zero_trust.access
    token = access.service_tokens.create(account_id=account, name="robot")
    include = [{"service_token": {"token_id": token.id}}]
    policy = access.policies.create(account_id=account, name="robots", decision="non_identity", include=include)
    fields = {"type": "self_hosted", "domain": "app.example.com", "policies": [{"id": policy.id, "precedence": 1}]}
    app = access.applications.create(account_id=account, **fields)
    assert access.applications.update(app.id, account_id=account, name="app", **fields).aud == app.aud
    assert [it.policies[0].decision for it in access.applications.list(account_id=account)] == ["non_identity"]
    assert api.zero_trust.organizations.list(account_id=account).auth_domain
    access.applications.delete(app.id, account_id=account)
    access.policies.delete(policy.id, account_id=account)


def rate_limit(api, _account):
    with refused(429, 971):
        for _ in range(1200):
            api.user.tokens.verify()


def main():
    api = client()
    account = next(iter(api.accounts.list())).id
    for check in (zones, records, tunnels, balancers, access, rate_limit):
        check(api, account)
        print(f"{check.__name__.replace('_', ' ')}: ok")


main()
