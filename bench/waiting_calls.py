"""Adding calls that needed approval, and streams, to the log that `history` generated."""

from bench.load import FailedRun
from bench.product import Product

CAPABILITY = "stock.refund"
OPEN_TICKETS = 500

# One call in 50 is copied as a new call of two rows. A third of those are streams.
_ROWS = """
    INSERT INTO audit_callrecord
    SELECT copy.* FROM audit_callrecord AS call,
        unnest(ARRAY[CASE mod(id, 3) WHEN 0 THEN 'running' ELSE 'awaiting_approval' END, 'ok'])
            AS row_status,
        jsonb_populate_record(call, jsonb_build_object(
            'id', nextval('audit_callrecord_id_seq'), 'call_id', md5(id::text)::uuid,
            'status', row_status, 'error_code', ''
        )) AS copy
    WHERE mod(call.id, 50) = 0 AND call.key_id = 'key'
"""
# A closed ticket is kept for a week.
_CLOSED_TICKETS = """
    INSERT INTO approvals_ticket
    SELECT copy.* FROM approvals_ticket AS ticket, audit_callrecord AS call,
        jsonb_populate_record(ticket, jsonb_build_object(
            'id', call.call_id, 'state', 'approved', 'masked_arguments', call.input_args,
            'created_at', call.timestamp, 'closed_at', call.timestamp
        )) AS copy
    WHERE ticket.id = (SELECT id FROM approvals_ticket LIMIT 1)
        AND call.status = 'awaiting_approval' AND call.key_id = 'key'
        AND call.timestamp > now() - interval '7 days'
"""


def add(ours: Product) -> None:
    installation = ours.installation
    ours.declare(CAPABILITY, installation.url, method="POST", sensitive=True)
    for number in range(OPEN_TICKETS):
        body = {"reach_name": CAPABILITY, "payload": {"sku": f"OPEN-{number}"}}
        if installation.http.post("/reach", json=body, headers=ours.headers).status_code != 202:
            raise FailedRun("Could not open a ticket.")
    for statement in (_ROWS, _CLOSED_TICKETS, "ANALYZE"):
        installation.execute(statement)
