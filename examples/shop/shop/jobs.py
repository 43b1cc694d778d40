"""The shop's queue. It finds its database in DATABASE_URL."""

import dbqueue

app = dbqueue.App(imports=["shop.members", "shop.webhooks", "shop.csv_import", "shop.digest"])
