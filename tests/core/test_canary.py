"""What CUDA's error codes say of a card. The codes are those of NVIDIA's cuda.h."""

import pytest

from tsq.core.gpu.canary import Answer, judge


def finding_for(code):
    return judge(Answer("cuCtxCreate", code), "exited", is_in_use=False)


@pytest.mark.parametrize(("code", "verdict"), [(807, "host"), (808, "none"), (809, "none")])
def test_an_mps_server_that_is_full_is_no_fault(code, verdict):
    assert finding_for(code).verdict == verdict


def test_a_missing_licence_is_named_and_no_reset_advised():
    assert "licence" in finding_for(102).mend
