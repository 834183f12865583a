import base64
import json

from hypothesis import given
from hypothesis import strategies as st

from stou.models.served import json_body


@given(st.text(), st.lists(st.binary(), max_size=12))
def test_the_bytes_are_those_of_the_plain_encoder(text, media):
    def build(encode):
        urls = [f"data:{encode(data)}" for data in media]
        return {"text": text, "urls": urls[::-1], "list": ",".join(map(encode, media))}

    plain = json.dumps(build(lambda data: base64.b64encode(data).decode()))

    assert json_body(build)[1] == plain.encode()
