{{ config(materialized='view') }}

select o.id, o.total, o.placed, r.label as region
from {{ source('shop', 'orders') }} o
left join shop.customers c on c.id = o.customer
left join {{ ref('regions') }} r on r.code = c.region
where o.status = 'paid'
