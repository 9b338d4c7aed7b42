"""Links and sessions in each database."""

from gpufleet_proto.tokens import decode_token
from gpufleet_server.security import sign_ins, tokens
from gpufleet_server.store import credentials


def is_active(lab, cookie, user=1000):
    with lab.server.database.reading() as connection:
        return sign_ins.is_active(connection, cookie, user)


def test_a_link_begins_one_session_for_one_user(lab):
    database = lab.server.database
    code = sign_ins.create_link(database, "").partition("=")[2]
    cookie = sign_ins.use_link(database, code, 1000)
    assert sign_ins.use_link(database, code, 1000) is None
    assert [is_active(lab, cookie, user) for user in (1000, 1001, None)] == [True, False, False]
    with database.writing() as connection:
        sign_ins.end_session(connection, cookie, 1000)
    assert not is_active(lab, cookie)


def test_revoking_a_token_ends_its_sessions_and_no_others(lab):
    revoked, kept = lab.token("viewer"), lab.token("viewer")
    with lab.server.database.writing() as connection:
        holders = [
            credentials.caller_by_secret(connection, decode_token(t).secret)
            for t in (revoked, kept)
        ]
        cookies = [sign_ins.begin_session(connection, holder, 1000) for holder in holders]
        tokens.revoke(connection, [revoked])
    assert [is_active(lab, cookie) for cookie in cookies] == [False, True]
