"""All that `compile` needs of one model, as an export, and a cheap way to tell that it has not changed."""

from __future__ import annotations

import io

from sqlalchemy import Connection, select, text

from tilewright.db.exchange import write_export
from tilewright.db.schema import models
from tilewright.db.selections import selection

_STAMP = text("""
    WITH named AS (SELECT id FROM models WHERE structure = :structure)
    SELECT verdict, count(*), sum(trial_id) FROM records
        WHERE kernel_id IN (SELECT kernel_id FROM model_kernels WHERE model_id IN (SELECT id FROM named))
        GROUP BY verdict
    UNION ALL SELECT 'plans', count(*), max(id) FROM plans WHERE model_id IN (SELECT id FROM named)
    UNION ALL SELECT 'kernels', count(*), (SELECT count(*) FROM named) FROM model_kernels
        WHERE model_id IN (SELECT id FROM named)
    UNION ALL SELECT 'jobs', count(finished_at), max(id) FROM jobs WHERE model_id IN (SELECT id FROM named)
    ORDER BY 1
""")


def stamp(connection: Connection, structure: str) -> str:
    """Changes with the model's records, verdicts and plans. The tuning of unrelated models leaves it alone."""
    return repr(connection.execute(_STAMP, {"structure": structure}).all())


def export(connection: Connection, structure: str) -> str:
    """For every target. That of an unknown model holds no rows."""
    ids = connection.scalars(select(models.c.id).where(models.c.structure == structure)).all()
    write_export(connection, selection(best=True, model_ids=ids), output := io.StringIO(), brief=True)
    return output.getvalue()
