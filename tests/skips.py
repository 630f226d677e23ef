"""`--strict-skips` fails a test that skips, so that a missing tool or a renamed module cannot hide it."""

import os
import sys

import pytest


def is_expected(test, reason):
    return (
        test.startswith("tests/table/test_pandas_suite.py")  # much of pandas' suite is for other types
        or ("RAYIMG_CORPUS" in reason and not os.environ.get("RAYIMG_CORPUS"))
        or ("Python 3.11" in reason and sys.version_info[:2] != (3, 11))
    )


class StrictSkips:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        return self.judged((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self):
        return self.judged((yield))

    def judged(self, report):
        if report.skipped and not hasattr(report, "wasxfail"):
            reason = report.longrepr[-1]
            if not is_expected(report.nodeid, reason):
                report.outcome, report.longrepr = "failed", f"This skip is not expected. {reason}"
        return report
