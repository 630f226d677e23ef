import json
from math import inf, nan

import pyarrow as pa

from rayimg.cli.printing import print_json


def test_json_has_null_for_what_is_not_finite(capsys):
    columns = {
        "weight": [nan, 0.5],
        "spacing": [[1.0, inf], [2.0]],
        "nested": [{"rows": [[-inf]]}, None],
        "pairs": pa.array([[("a", nan)], []], pa.map_(pa.string(), pa.float32())),
    }
    print_json([pa.record_batch(columns)])
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == [
        {"weight": None, "spacing": [1.0, None], "nested": {"rows": [[None]]}, "pairs": [["a", None]]},
        {"weight": 0.5, "spacing": [2.0], "nested": None, "pairs": []},
    ]
