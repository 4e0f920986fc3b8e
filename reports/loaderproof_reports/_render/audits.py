"""What the page of an audit opens with."""

from loaderproof_reports._formats.conformance import AuditSummary, ConformanceResult, EpochCounts
from loaderproof_reports._text import clip, count

MOST_EPOCHS = 12


def verdict(result: ConformanceResult) -> str:
    """One sentence, which names a fault in words and not by its id."""
    assert result.audit_summary
    if not (findings := result.audit_summary.findings):
        return result.audit_summary.conclusion
    message = clip(findings[0].message.partition("\n")[0], 300).rstrip(".")
    more = f"; see {count(len(findings) - 1, 'more finding')} below" if findings[1:] else ""
    return f"{result.implementation.name} has a fault: {message}{more}."


def pictured(summary: AuditSummary) -> list[EpochCounts]:
    """The epochs to draw, in their order. Of too many, those with a fault are kept first."""
    epochs = summary.epochs
    kept = sorted(range(len(epochs)), key=lambda at: not (epochs[at].lost or epochs[at].repeated))
    return [epochs[at] for at in sorted(kept[:MOST_EPOCHS])]


def longest_bar(epochs: list[EpochCounts], unit: str) -> int:
    """All bars of one unit share a scale, so that epochs can be compared."""
    alike = [epoch for epoch in epochs if epoch.unit == unit]
    return max(1, *(epoch.lost for epoch in alike), *(r.delivered for epoch in alike for r in epoch.ranks))
