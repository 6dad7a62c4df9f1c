<?xml version="1.0" encoding="utf-8"?>
<testsuites name="evalrun" tests="1" failures="0" errors="0" skipped="0">
  <testsuite name="evalrun" tests="1" failures="0" errors="0" skipped="0">
    <testcase classname="evalrun" name="accuracy &gt;= 0.5">
      <system-out>accuracy is 1.000, needs &gt;= 0.5</system-out>
    </testcase>
  </testsuite>
</testsuites>
