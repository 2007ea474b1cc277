{{ config(materialized='table', indexes=[{'columns': ['month']}]) }}

select {{ dbt.date_trunc('month', 'placed') }} as month, region, count(*) as orders, sum(total) as revenue
from {{ ref('paid') }}
group by 1, 2
