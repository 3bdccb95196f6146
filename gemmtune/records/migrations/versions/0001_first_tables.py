"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table("gemmtune", *required(release=sa.Text))
    create(
        "targets",
        *required(target=sa.Text, target_name=sa.Text, device=sa.Text),
        unique=("target",),
    )
    create(
        "workloads",
        sa.Column(
            "target_id", ID, sa.ForeignKey("targets.id", name="fk_workloads_target_id"), nullable=False
        ),
        *required(problem=sa.Text, cache=sa.Text, name=sa.Text, dtype=sa.Text, calls=sa.BigInteger),
        *required(**{f"{size}_{end}": sa.BigInteger for size in ("batch", *"mnk") for end in ("lo", "hi")}),
        unique=("problem", "target_id", "cache"),
    )
    create(
        "trials",
        *event("trials"),
        *required(status=sa.Text, message=sa.Text),
        sa.Column("seconds", sa.Double),
        sa.Column("predicted_seconds", sa.Double),
        *required(spent_seconds=sa.Double),
        *kernel(),
        unique=("workload_id", "token"),
    )
    create(
        "overheads",
        *event("overheads"),
        *required(spent_seconds=sa.Double),
        unique=("workload_id", "token"),
    )
    create(
        "winners",
        *event("winners"),
        *required(seconds=sa.Double),
        sa.Column("baseline_seconds", sa.Double),
        *kernel(),
        *required(replaces=sa.Text),
        unique=("workload_id",),
    )


def create(table: str, *columns: sa.Column, unique: tuple[str, ...]) -> None:
    op.create_table(
        table,
        sa.Column("id", ID),
        *columns,
        sa.PrimaryKeyConstraint("id", name=f"pk_{table}"),
        sa.UniqueConstraint(*unique, name=f"uq_{table}_{unique[0]}"),
    )


def required(**kinds: type[sa.types.TypeEngine]) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def event(table: str) -> list[sa.Column]:
    workload = sa.ForeignKey("workloads.id", name=f"fk_{table}_workload_id")
    return [
        sa.Column("workload_id", ID, workload, nullable=False),
        *required(token=sa.BigInteger, recorded_at=sa.Double),
    ]


def kernel() -> list[sa.Column]:
    return required(template=sa.Text, config=sa.Text, digest=sa.Text, compiler=sa.Text, samples=sa.Text)
