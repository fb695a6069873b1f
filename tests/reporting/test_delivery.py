"""How a report reaches its reader."""

import hashlib
from pathlib import Path

from overflight.tasks.registry import TASKS


def test_train_prints_the_path_of_the_page_that_the_api_serves(overflight, create_client):
    overflight("sample congestion --out traffic.csv")
    printed = overflight("train congestion traffic.csv").stdout
    path = Path(printed.partition("Its report is ")[2].splitlines()[0])
    assert "from traffic.csv" in path.read_text(encoding="utf-8")
    served = create_client().get(f"/v1/models/congestion/versions/{path.parent.name}/report")
    assert served.content == path.read_bytes()
    assert served.headers["content-type"].startswith("text/html")
    assert served.headers["content-security-policy"].startswith("default-src 'none'")


def test_every_default_model_has_a_report_with_a_digest_for_admins_alone(create_client):
    client = create_client(api_keys="boss", predict_keys="robot")
    boss, robot = ({"Authorization": f"Bearer {key}"} for key in ("boss", "robot"))
    for task in TASKS:
        card = client.get(f"/v1/models/{task}", headers=boss).json()["card"]
        url = f"/v1/models/{task}/versions/{card['version']}/report"
        page = client.get(url, headers=boss).content
        assert hashlib.sha256(page).hexdigest() == card["sha256"]["report.html"]
        assert client.get(url, headers=robot).status_code == 403
        assert client.get(url).status_code == 401
    assert client.get("/v1/models/noise/versions/1999/report", headers=boss).status_code == 404
