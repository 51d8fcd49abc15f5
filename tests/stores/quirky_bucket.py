"""An S3 store with objects, and with the ways of listing that compatible stores have."""

from hashlib import md5
from urllib.parse import quote_plus

from tests.stores.fakes import Bucket

SESSION = b"""<CreateSessionResult><Credentials><AccessKeyId>session</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
<SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"""


def error(status, code):
    return status, {}, f"<Error><Code>{code}</Code></Error>".encode()


class QuirkyBucket(Bucket):
    """Every key holds `stored`, and a GET answers with `download`.

    Of the parameters that say where a page begins, it obeys those in `obeys`. `token(last name)` gives the element
    that leads to the next page.
    """

    PAGE = 3
    obeys = ("continuation-token", "start-after", "marker")
    in_order = True
    stored = b"data"
    etag = None
    modified = "2027-01-01T00:00:00.000Z"
    download = (200, {}, b"data")

    def __init__(self, keys, interfere=lambda request: None, **quirks):
        super().__init__(keys, interfere)
        self.answer = lambda request: self.interfere(request) or self._answer(request)
        vars(self).update(quirks)

    def token(self, last):
        return f"<NextContinuationToken>{last}</NextContinuationToken>"

    def _answer(self, request):
        if request.path.endswith("?session"):
            return 200, {}, SESSION
        if request.query:
            return self._list(request.query)
        etag, wanted = self.download[1].get("ETag"), request.headers["If-Match"]
        return error(412, "PreconditionFailed") if wanted and etag and wanted != etag else self.download

    def _list(self, query):
        prefix = query.get("prefix", "")
        names = [key for key in self.keys if key.startswith(prefix)]
        if "delimiter" in query:
            names = [prefix + "".join(key.removeprefix(prefix).partition("/")[:2]) for key in names]
        names = sorted(set(names), reverse=not self.in_order)
        if after := next((query[name] for name in self.obeys if name in query), None):
            names = [name for name in names if name != after and (name > after) == self.in_order]
        shown, rest = names[: self.PAGE], names[self.PAGE :]
        etag = self.etag or md5(self.stored).hexdigest()
        facts = f'<Size>{len(self.stored)}</Size><ETag>"{etag}"</ETag><LastModified>{self.modified}</LastModified>'
        page = "".join(
            f"<CommonPrefixes><Prefix>{quote_plus(name)}</Prefix></CommonPrefixes>"
            if name.endswith("/")
            else f"<Contents><Key>{quote_plus(name)}</Key>{facts}</Contents>"
            for name in shown
        )
        page += f"<EncodingType>url</EncodingType><IsTruncated>{str(bool(rest)).lower()}</IsTruncated>"
        page += self.token(shown[-1]) if rest else ""
        return 200, {}, f"<ListBucketResult>{page}</ListBucketResult>".encode()
