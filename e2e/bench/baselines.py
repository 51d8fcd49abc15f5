"""The plain way to list each store. It runs as a Job in Onset's image, on the same Python and network as a sensor."""

import json
import os
import stat
import sys
import time


def s3(spec):
    import boto3

    pages = boto3.client("s3", endpoint_url=spec["endpoint"], region_name="us-east-1").get_paginator("list_objects_v2")
    return lambda: sum(page["KeyCount"] for page in pages.paginate(Bucket=spec["bucket"], Prefix="in/"))


def sftp(spec):
    import paramiko

    transport = paramiko.Transport((spec["host"], spec["port"]))
    transport.connect(username=spec["username"], password=os.environ["SFTP_PASSWORD"])
    client = transport.open_sftp_client()

    def walk(path):
        entries = client.listdir_attr(path)
        return sum(walk(f"{path}/{each.filename}") if stat.S_ISDIR(each.st_mode) else 1 for each in entries)

    return lambda: walk("/in")


def volume(spec):
    def walk(path):
        count = 0
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_dir():
                    count += walk(entry.path)
                else:
                    entry.stat()
                    count += 1
        return count

    return lambda: walk(spec["mountPath"] + "/in")


if __name__ == "__main__":
    ((kind, spec),), runs = json.loads(sys.argv[1]).items(), int(sys.argv[2])
    listing = globals()[kind](spec)
    results = {"files": listing(), "wall": [], "cpu": []}
    for _ in range(runs):
        wall, cpu = time.perf_counter(), time.process_time()
        listing()
        results["wall"].append(time.perf_counter() - wall)
        results["cpu"].append(time.process_time() - cpu)
    print(json.dumps(results))
