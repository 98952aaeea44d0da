<View>
  <!-- {{ made_by }} -->
  <Header value="Tick every activity that happens in this video, and no other."/>
  <Video name="video" value="$video" muted="true"/>
  <Choices name="activities" toName="video" choice="multiple">
{% for name in classes %}
    <Choice alias="{{ name }}" value="{{ name }}{% if name | words != name %} ({{ name | words }}){% endif %}"/>
{% endfor %}
  </Choices>
</View>
