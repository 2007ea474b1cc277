sources:
  - name: shop
    schema: public
    tables:
      - name: orders

models:
  - name: paid
    description: Orders that were paid
  - name: monthly
    description: A month's revenue in a region
    columns:
      - name: region
        description: Missing for an unknown customer
        data_tests:
          - accepted_values:
              arguments: { values: [Europe, United States] }
  - name: ledger
    columns:
      - name: id
        data_tests:
          - unique
          - not_null
          - relationships:
              arguments: { to: "source('shop', 'orders')", field: id }
