{{ config(materialized='view') }}

select month, sum(revenue) as revenue from {{ ref('monthly') }} group by 1 order by 2 desc limit 1
