"""`If-Match`, `If-None-Match` and `Allow`, as RFC 9110 has them."""

import re

import pytest


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (['"{now}"'], 200),
        (["*"], 200),
        (['W/"{now}"'], 200),
        (["{now}"], 200),
        (['"{old}", "{now}"'], 200),
        ([', "a,b",W/"{now}" ,'], 200),
        (['"{now}"', '"{old}"'], 200),
        (['"{old}"', '"{now}"'], 200),
        (['"{old}"'], 412),
        (['"{old}", W/"{next}"'], 412),
        (['"a,{now},b"'], 412),
        (['"*"'], 412),
        (['"' + "9" * 30 + '"'], 412),
        ([""], 412),
    ],
)
def test_the_policy_changes_only_if_one_of_the_tags_is_its_own(shop_server, method, lines, status):
    def revision():
        return int(shop_server.http.get("/policy").headers["etag"].strip('"'))

    now = revision()
    headers = [("If-Match", line.format(old=now - 1, now=now, next=now + 1)) for line in lines]
    reply = shop_server.http.request(method, "/policy", json={}, headers=headers)
    assert (reply.status_code, revision()) == (status, now + (status == 200)), reply.text


@pytest.mark.parametrize(("tags", "status"), [("{}", 304), ('"a", W/{}', 304), ("*", 304), ('"a", "b"', 200)])
def test_a_file_is_not_sent_again_if_any_tag_is_its_own(shop_server, tags, status):
    etag = shop_server.http.get("/dashboard").headers["etag"]
    reply = shop_server.http.get("/dashboard", headers={"If-None-Match": tags.format(etag)})
    assert (reply.status_code, reply.headers["etag"]) == (status, etag)


def test_allow_names_every_method_of_every_path_and_head_is_answered(shop_server):
    for template, operations in shop_server.get("/openapi.json")["paths"].items():
        path = re.sub(r"{\w+}", "none", template)
        methods = {method.upper() for method in operations} | ({"HEAD"} if "get" in operations else set())
        # An id's slash need not be encoded, so this is also the path of the id `none/export`.
        methods |= {"DELETE"} if path.endswith("none/export") else set()
        reply = shop_server.http.options(path)
        assert (reply.status_code, set(reply.headers["allow"].split(", "))) == (405, methods), path
        assert reply.headers["allow"] in reply.json()["detail"]
        assert (shop_server.http.head(path).status_code != 405) == ("HEAD" in methods), path
