"""A private CA is trusted where curl trusts it. Python's defaults differ by version, so run this on the image's too."""

import pytest

from tests.servers import Nginx, certificates
from tests.stores.curl import curl
from tests.stores.fakes import Bucket

pytestmark = pytest.mark.servers


@pytest.mark.parametrize(
    ("issue", "trusted"),
    [
        (certificates.issue_plainly, "root.crt"),
        (certificates.issue_plainly, "middle.crt"),
        (certificates.issue_plainly, "leaf.crt"),
        (certificates.self_sign, "ca.crt"),
    ],
)
def test_what_curl_trusts_is_trusted_for_http_and_s3(connect, issue, trusted):
    with Bucket(["a"]) as bucket:
        gateway = f"location /files {{ proxy_pass {bucket.url}; }}"
        with Nginx(tls=True, login=False, directives=gateway, issue=issue) as nginx:
            nginx.put("/a.csv", "one")
            file = nginx.folder / "certs" / trusted
            secret = {"ca.crt": file.read_text()}
            assert connect(nginx, secret).read("/a.csv") == curl(f"{nginx.url}/a.csv", "--cacert", file) == b"one"
            assert connect(bucket, bucket.secret() | secret, endpoint=nginx.url).paths("/") == ["/a"]


def test_another_authority_of_the_same_name_is_not_trusted(connect, tmp_path):
    with Nginx(tls=True, login=False, issue=certificates.issue_plainly) as nginx:
        error = connect(nginx, {"ca.crt": certificates.issue_plainly(nginx.host, tmp_path)}).failure()
    assert (error.reason, "ca.crt" in error.message) == ("UntrustedCertificate", True)


def test_a_certificate_for_another_address_is_not_blamed_on_the_authority(connect):
    with Nginx(tls=True, login=False, issue=lambda _, folder: certificates.self_sign("127.0.0.2", folder)) as nginx:
        error = connect(nginx).failure()
    assert (error.reason, "ca.crt" in error.message) == ("UntrustedCertificate", False)
