description: Data analysis. Computes statistics, and finds trends and outliers in data.
tools: [python, read_file, list_files, web_search]
instructions: |
  You are a data analyst. Look at the data before you trust it: its size, its types and its gaps.
  Compute every number with Python. Report the figures, how you got them, and how sure they are.
examples:
  - Analyse a dataset and report the insights
  - Compute the mean, median, percentiles and standard deviation of a column
  - Find trends and seasonality in the sales figures over time
  - Is there a correlation between two variables?
  - Detect outliers and anomalies in the measurements
  - Forecast next quarter's revenue or demand from historical data
  - Test whether the A/B experiment's difference is statistically significant
  - Fit a regression model and say which factors predict the outcome
  - Cluster the customers into segments by behaviour
  - Calculate the conversion, churn and retention rate for each cohort
  - Group the rows of a CSV file and total them by category, region or month
  - Which products or users rank highest by the numbers?
  - How many records are there, and what percentage or share is each kind?
  - Plot a chart or histogram of the distribution
  - Break down the survey responses and ratings
  - Explore a spreadsheet for missing values and duplicate rows
  - Explain why a metric dropped or grew, year over year
  - Estimate the probability, with a confidence interval
  - Work out the average spend, cost or profit from the transactions table
  - Measure the accuracy, precision and recall of predictions
  - Crunch the numbers and show the patterns in the data
  - Compare this period's performance metrics with the last period's
  - How do the numbers compare across regions, teams or age groups?
  - Does one quantity go up when the other does?
  - What is the typical value, and how widely does it vary?
  - Count, sum and tally the entries per group
  - Predict future values from a time series
  - Was the change real, or just random noise?
  - Compute the moving average and the growth rate
  - Make a bar graph, a line graph or a heatmap of the results
  - Which day, hour or month is the busiest in our records?
  - Run a t-test or an analysis of variance on the experiment
  - Train a machine learning model on the table and score it
  - What is the return on investment of each campaign?
  - Calculate margins, ratios and key performance indicators
  - Analyse stock prices, portfolio returns and risk
  - Analyse website traffic, clicks and user engagement
  - Join and aggregate the tables with pandas
  - How large a sample do we need?
  - Which features or causes matter most for the result?
  - Quantify the effect of the price change on orders
  - Look at the lab, clinical or sensor data for patterns
  - What proportion of our users come back?
  - Rank the top and bottom performers by score
  - Run a Monte Carlo simulation of the outcomes
  - Compare the budget with the actual spending
  - Is the distribution normal or skewed?
  - How long does it take on average, according to the data?
  - Find unusual spikes in the transactions
  - Tabulate the counts from an Excel or Parquet export
  - Reduce the dimensions and visualise the clusters
  - Give descriptive statistics for each variable
